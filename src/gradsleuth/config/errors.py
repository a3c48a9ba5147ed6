"""The error that users see without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Something that the user gave us is wrong. The message names the file, key or line."""


def suggestion(word: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.4)
    listing = f"Valid: {', '.join(choices)}."
    return f"Did you mean '{nearest[0]}'? {listing}" if nearest else listing
