"""What the survey runs: inputs for each op, and the plain scripts that are made of them."""
