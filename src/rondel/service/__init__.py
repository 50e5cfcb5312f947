"""The one way in to runs and their records, for the Python API, the server, the commands and the evals."""
