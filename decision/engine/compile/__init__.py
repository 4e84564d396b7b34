"""From a checked policy to circuits."""
