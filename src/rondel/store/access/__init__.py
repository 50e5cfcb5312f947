"""Who may get in, their credentials, and what they did."""
