"""Reasons, break-even scores and the smallest changes."""
