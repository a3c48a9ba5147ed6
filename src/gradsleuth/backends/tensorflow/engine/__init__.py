"""Functions from a captured step to evidence. They know nothing of hooks, processes, journals or files."""
