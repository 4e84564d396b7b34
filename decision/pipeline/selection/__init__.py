"""Which policy decides a request: the policies that are served, and the arms of their experiments."""
