"""gRPC as a thin adapter around the decide path, and its client."""
