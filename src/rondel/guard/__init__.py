"""Rules that flag what comes in, and redact what goes out. They call no model."""
