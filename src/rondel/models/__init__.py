"""The providers: three wire formats behind one endpoint."""
