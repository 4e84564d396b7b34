"""Whole files and tables: batches, and limits over a run."""
