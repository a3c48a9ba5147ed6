"""What a diagnosis tells the command while it works. It goes through files, which also works from a cluster."""

import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradsleuth.records.experiments import Examine, Inspect, Order, RunOrder

FOLDER = "progress"
SUFFIX = ".news"


class ProgressLog:
    """One job's file, with a line of JSON for each event."""

    def __init__(self, scenario: Path, job: str) -> None:
        self._file = scenario / FOLDER / f"{job}{SUFFIX}"
        self._file.parent.mkdir(exist_ok=True)
        self._lock = threading.Lock()

    def starting(self, order: Order) -> None:
        self._write(stage=_stage_of(order))

    def finished(self) -> None:
        self._write(done=1)

    def found(self, variant: str, fault: str) -> None:
        """`fault` is the finding as JSON."""
        self._write(variant=variant, fault=fault)

    def _write(self, **item: object) -> None:
        with self._lock, self._file.open("a") as stream:
            stream.write(json.dumps(item) + "\n")


def _stage_of(order: Order) -> str:
    experiment, setting = order.launch.experiment, order.launch.setting
    if order.launch.script.is_patched:
        return "Trying a patch"
    if isinstance(order, RunOrder):
        if order.planned.watches:
            return "Watching later steps"
        return "Observing" if setting["mode"] == "as_written" else f"Comparing with {setting['mode']}"
    if isinstance(experiment, Examine) and isinstance(experiment.search, Inspect):
        return "Checking values"
    return "Explaining"


class Reader:
    """Follows growing files, and gives each event once."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def unread(self, file: Path) -> Iterator[dict[str, Any]]:
        with file.open("rb") as stream:
            stream.seek(self._offsets.get(file, 0))
            lines = [line for line in stream if line.endswith(b"\n")]
        self._offsets[file] = self._offsets.get(file, 0) + sum(map(len, lines))
        return map(json.loads, lines)
