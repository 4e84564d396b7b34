"""Starting, reloading and stopping a server."""
