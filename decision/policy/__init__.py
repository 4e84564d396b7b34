"""From YAML and expressions to a checked policy, with errors that give file, line and column."""
