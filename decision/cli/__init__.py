"""Arguments in, text out. Each command imports what it needs itself, so that --help is quick."""
