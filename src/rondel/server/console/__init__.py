"""What the server does for the console."""
