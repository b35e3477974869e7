"""A model as an MLflow pyfunc: its package, and its answers to requests."""
