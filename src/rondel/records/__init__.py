"""What is kept of people, and for how long: erasure, export, retention and the audit."""
