"""The writes that store a run and move it on."""
