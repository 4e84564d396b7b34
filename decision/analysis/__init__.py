"""Judges logged decisions by their outcomes."""
