"""The jobs that follow a turn: its write-back, and its thread's summary."""
