"""A captured step: one gradient call as plain data, and how to run its ops again."""
