"""Limits over a run: which option each account gets."""
