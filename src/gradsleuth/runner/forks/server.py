"""Carries out the experiments of a diagnosis. An `Order` comes on each line of the input, and gets an `Answer`.

A `RunOrder` gets its `Run`. The first line is the `ImportsWith` under which TensorFlow is imported. The diagnosis
decides how many orders run side by side.
"""

from __future__ import annotations

import functools
import os
import signal
import sys
from pathlib import Path
from typing import IO, NoReturn

from ...records import ImportsWith, from_tagged, store, to_json, to_tagged
from ...records.experiments import Answer, Order, Reproduce, Rerun, RunOrder
from .. import machine
from . import forks, recording
from .journal import BLOBS, Exit

_EXPERIMENTS = "...backends.tensorflow.experiments.examiner"


def main(slots: str, *libraries: str) -> NoReturn:
    for name, value in machine.HUGE_PAGES.items():  # It has taken effect, and the scripts need not see it.
        if os.environ.get(name) == value:
            del os.environ[name]
    _serve(slots, libraries)
    os._exit(0)  # TensorFlow would take a second to unload.


def scout() -> None:
    """Prints the variables that the script of the `Launch` on the input sets before it imports TensorFlow."""
    machine.end_with_parent(signal.SIGTERM)
    with forks.worker(1) as scratch:
        print(to_tagged(ImportsWith(forks.scout(from_tagged(sys.stdin.buffer.read()), scratch))))


def _serve(slots: str, libraries: tuple[str, ...]) -> None:
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever an import prints must stay out of the pipe.
    with forks.worker(int(slots)) as scratch:
        pool: forks.Forks | None = None
        variables: dict[str, str] = {}
        has_imported = False
        pending = b""
        try:
            while True:
                if pool and not pool.attend(orders.fileno()):
                    continue
                chunk = os.read(orders.fileno(), 1 << 20)
                if not chunk:
                    return
                *lines, pending = (pending + chunk).split(b"\n")
                for order in map(from_tagged, lines):
                    if isinstance(order, ImportsWith):
                        variables = order.variables
                        continue
                    if pool is None:
                        private = orders.fileno(), answers.fileno()
                        pool = forks.Forks(int(slots), scratch, order.launch.setting["onednn"], private)
                    if order.launch.cold:
                        _start(pool, answers, order)
                    # A cold run needs no import of ours, but later orders do. So a free core imports beside it.
                    if not has_imported and (pool.free_slots or not order.launch.cold):
                        pool.preload(set(libraries), variables, _EXPERIMENTS)
                        has_imported = True
                    if not order.launch.cold:
                        _start(pool, answers, order)
        finally:
            if pool:
                pool.abandon()


def _start(pool: forks.Forks, answers: IO[bytes], order: Order) -> None:
    if isinstance(order, RunOrder) and order.planned.job:
        skipped = _keeper_of(order).skip_if_futile(order.planned, order.launch.script)
        if skipped:
            _send(answers, to_json(skipped))
            return
    pool.start(order.launch, functools.partial(_finish, answers, order))


def _finish(answers: IO[bytes], order: Order, result: Exit) -> None:
    print(f"{result.cpu_seconds:6.1f} CPU-s {result.seconds:6.1f} s  {_describe(order)}", file=sys.stderr)
    if isinstance(order, RunOrder):
        _send(answers, to_json(_keeper_of(order).keep(order.planned, order.launch.script, result)))
    else:
        _send(answers, _experiments_answer(order, result))


def _keeper_of(order: RunOrder) -> recording.Keeper:
    return _keeper(Path(order.scenario_folder), order.launch.setting["device"], order.probe_digest)


def _describe(order: Order) -> str:
    """For the job's log, which shows where a check's time went."""
    launch, limits = order.launch, order.launch.limits
    work = getattr(launch.experiment, "search", launch.experiment)
    flags = {"cold": launch.cold, "watching": limits.watches, "equal draws": limits.equal_draws}
    words = [type(work).__name__ if work else "Run", f"{limits.max_steps} steps"]
    words += [f"{axis}={launch.setting[axis]}" for axis in ("seed", "mode", "threads", "determinism")]
    words += [flag for flag, is_set in flags.items() if is_set]
    return f"{launch.script.variant}{' (patched)' if launch.script.is_patched else ''}: {', '.join(words)}"


def _send(answers: IO[bytes], line: str) -> None:
    answers.write(line.encode() + b"\n")
    answers.flush()


_keeper = functools.lru_cache(maxsize=None)(recording.Keeper)
_writer = functools.lru_cache(maxsize=None)(store.ShardWriter)


def _experiments_answer(order: Order, result: Exit) -> str:
    answer = Answer.of(order.key, result.ending, result.journal)
    if isinstance(order.launch.experiment, Rerun) and (result.folder / BLOBS).exists():
        writer = _writer(Path(order.launch.shards), "answers")
        writer.earlier_blobs.find_new()
        answer.blobs = writer.add_blobs(result.folder / BLOBS)
    if isinstance(order.launch.experiment, Reproduce):
        answer.output = recording.without_log_noise(result.output)
    return to_tagged(answer)
