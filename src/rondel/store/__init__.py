"""The database. Each transaction is a plain function of a `Transaction`."""
