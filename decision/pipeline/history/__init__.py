"""Subjects' histories: reading them, keeping long ones in memory, and the events that decisions add."""
