"""The whole job once through, on simulated data."""
