"""Experiments: methods x seeds x folds, baselines, and the report."""
