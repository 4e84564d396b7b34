"""A policy's files, their YAML and their shape."""
