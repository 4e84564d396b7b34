"""Converts between the API's own types and what travels: protobuf and JSON."""
