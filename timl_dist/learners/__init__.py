"""Episodes, losses, per-episode metrics, and learners written for one task."""
