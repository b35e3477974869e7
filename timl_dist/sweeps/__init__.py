"""Searches settings with Ray Tune."""
