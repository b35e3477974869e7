"""Splits, task definitions, metadata, and the drawing of episodes."""
