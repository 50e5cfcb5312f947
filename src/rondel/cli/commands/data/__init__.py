"""What is stored: memory, knowledge, a person's records and the database as a whole."""
