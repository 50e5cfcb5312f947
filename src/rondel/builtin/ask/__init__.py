"""The tool by which an agent asks its person a question in mid-run."""
