"""The service: gRPC and HTTP around the decide path."""
