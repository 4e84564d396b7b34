"""Policies that ship with the package, as `decision.policies`."""
