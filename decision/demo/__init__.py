"""`decision demo`: the whole loop, through the real server."""
