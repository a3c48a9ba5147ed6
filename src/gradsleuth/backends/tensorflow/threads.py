"""Threads of our own. An executor would refuse work that comes after the script's last line."""

from __future__ import annotations

import threading
from typing import Any, Callable, Iterable, TypeVar

T = TypeVar("T")


def map_on(count: int, function: Callable[..., T], rows: Iterable[tuple[Any, ...]]) -> list[T]:
    """Calls `function(*row)` for each row, on `count` new threads."""
    pending = iter(list(enumerate(rows)))
    results: dict[int, T] = {}
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for index, row in pending:
                results[index] = function(*row)
        except BaseException as error:
            errors.append(error)

    # Unnamed, they would renumber the script's threads.
    threads = [threading.Thread(target=work, name=f"gradsleuth_{number}") for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return [results[index] for index in sorted(results)]
