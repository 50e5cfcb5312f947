"""Text as vectors, and ranking by meaning and by words. Memory and knowledge share it."""
