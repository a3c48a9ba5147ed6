"""Carries out the experiments of a diagnosis. An `Order` comes on each line of the input, and gets an `Answer`.

A `RunOrder` gets its `Run`. The first order settles how TensorFlow is imported. The diagnosis decides how many run
side by side.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import IO, NoReturn

from ...records import from_tagged, store, to_json, to_tagged
from ...records.experiments import Answer, Order, Reproduce, Rerun, RunOrder
from . import forks, recording
from .journal import BLOBS, Exit

_EXPERIMENTS = "...backends.tensorflow.experiments.examiner"


def main(slots: str, *libraries: str) -> NoReturn:
    _serve(slots, libraries)
    os._exit(0)  # TensorFlow would take a second to unload.


def _serve(slots: str, libraries: tuple[str, ...]) -> None:
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever an import prints must stay out of the pipe.
    with forks.worker(int(slots)) as scratch:
        pool: forks.Forks | None = None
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
                    if pool is None:
                        private = orders.fileno(), answers.fileno()
                        pool = forks.Forks(int(slots), scratch, order.launch.setting["onednn"], private)
                        pool.preload(set(libraries), forks.scout(order.launch, scratch), _EXPERIMENTS)
                    pool.start(order.launch, functools.partial(_answer, answers, order))
        finally:
            if pool:
                pool.abandon()


def _answer(answers: IO[bytes], order: Order, result: Exit) -> None:
    line = _stored_run(order, result) if isinstance(order, RunOrder) else _experiments_answer(order, result)
    answers.write(line.encode() + b"\n")
    answers.flush()


_keeper = functools.lru_cache(maxsize=None)(recording.Keeper)


def _stored_run(order: RunOrder, result: Exit) -> str:
    keeper = _keeper(Path(order.scenario_folder), order.launch.setting["device"], order.probe_digest)
    return to_json(keeper.keep(order.planned, order.launch.script, result))


def _experiments_answer(order: Order, result: Exit) -> str:
    answer = Answer.of(order.key, result.ending, result.journal)
    if isinstance(order.launch.experiment, Rerun) and (result.folder / BLOBS).exists():
        answer.blobs = store.ShardWriter(Path(order.launch.shards), "answers").add_blobs(result.folder / BLOBS)
    if isinstance(order.launch.experiment, Reproduce):
        answer.output = recording.without_log_noise(result.output)
    return to_tagged(answer)
