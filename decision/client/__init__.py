"""The Python client. It imports only gRPC and protobuf."""
