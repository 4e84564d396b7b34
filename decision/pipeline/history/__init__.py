"""Reading histories from the journal, keeping long ones in memory, and the events that decisions add."""
