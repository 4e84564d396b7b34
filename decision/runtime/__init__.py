"""The one decide path, and the policy object that `decision.load` returns."""
