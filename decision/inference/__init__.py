"""Messages for calling remote models."""
