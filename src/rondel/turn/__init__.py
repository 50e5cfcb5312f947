"""A turn's stages, each in a file of its name."""
