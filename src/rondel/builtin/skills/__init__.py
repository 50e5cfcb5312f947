"""Skills, by the Agent Skills specification."""
