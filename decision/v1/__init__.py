"""Code generated from proto/decision/v1 by `make proto`."""
