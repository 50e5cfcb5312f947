"""Messages and button presses from chat services."""
