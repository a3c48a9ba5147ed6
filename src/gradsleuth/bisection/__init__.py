"""`gradsleuth bisect`: the first commit or release at which the result of a check changes."""
