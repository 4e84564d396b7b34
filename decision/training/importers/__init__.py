"""Brings models from other libraries onto the kernel, and checks each against its source."""
