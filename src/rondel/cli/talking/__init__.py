"""Following a run at the terminal, with the person who sits there."""
