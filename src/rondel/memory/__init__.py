"""What is remembered about each person: a profile card, facts and episodes."""
