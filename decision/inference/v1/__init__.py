"""Code generated from proto/decision/inference/v1 by `make proto`."""
