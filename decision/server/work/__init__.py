"""The threads that decide, write and read, and how calls take turns on them."""
