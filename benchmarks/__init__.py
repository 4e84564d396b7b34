"""Benchmarks and studies. Each runs its peers beside it, in the same run."""
