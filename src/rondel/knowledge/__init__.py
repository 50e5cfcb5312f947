"""Knowledge: the documents that agents search, as passages with vectors."""
