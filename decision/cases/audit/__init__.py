"""Proving that the journal is whole, and removing personal data from it."""
