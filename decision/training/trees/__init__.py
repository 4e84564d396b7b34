"""Converting other libraries' fitted trees, for the models that are trained here and those that are imported."""
