"""`rondel eval`: cases from a file, run against an agent in a throw-away database, and scored."""
