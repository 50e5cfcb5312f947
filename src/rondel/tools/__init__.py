"""Running the functions that a model asks for."""
