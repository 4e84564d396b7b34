"""From a checked policy to circuits, and from circuits to recommendations. No I/O and no clock."""
