"""The console's static files, which the server hands out as they are."""
