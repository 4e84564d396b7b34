"""The statistics that model cards and backtests share. All take sample weights."""
