"""What keeps one caller, or a stranger, from taking all the memory or all the turns."""
