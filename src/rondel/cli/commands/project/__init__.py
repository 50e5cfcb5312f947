"""Starting a project, checking it and evaluating it."""
