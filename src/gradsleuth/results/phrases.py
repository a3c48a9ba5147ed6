"""Numbers and lists in a sentence."""

import itertools
from collections.abc import Iterable

_NAMES_SHOWN = 4


def names(items: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - _NAMES_SHOWN
    return ", ".join(distinct[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def size(relative: float) -> str:
    if relative == float("inf"):
        return "to or from None, NaN or Inf"
    return f"by {relative:.0%}" if relative >= 0.01 else f"by a relative {relative:.1e}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def steps(numbers: Iterable[int]) -> str:
    """Such as `steps 1 to 3 and 7`."""
    distinct = sorted(set(numbers))
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(distinct), lambda pair: pair[1] - pair[0])]
    spans = " and ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"step{'s' * (len(distinct) > 1)} {spans}"
