"""The rows of what runs wait for."""
