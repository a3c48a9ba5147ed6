"""A check's verdict for a CI system: what `--output-format` prints."""
