"""One folder for each framework that a script may use."""
