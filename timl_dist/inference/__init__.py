"""A saved model: adapt and predict."""
