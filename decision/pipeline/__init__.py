"""The one decide path: requests, history, remote models, experiments and logging."""
