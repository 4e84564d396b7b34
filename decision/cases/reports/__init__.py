"""What callers report from outside: events, changes to lists, and outcomes."""
