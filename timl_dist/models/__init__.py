"""Backbones, FiLM and task encoders."""
