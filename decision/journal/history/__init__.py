"""The events in the journal, and the index from which history is read."""
