"""The one outer loop, the worker, the ledger and checkpoints."""
