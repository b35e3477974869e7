"""The schema, the store, and the way from a table to arrays."""
