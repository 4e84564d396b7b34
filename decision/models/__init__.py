"""Fitted models as plain data: their file format, and the circuit that scores each kind."""
