"""What goes to a model and comes back, whatever its provider."""
