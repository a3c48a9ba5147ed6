"""Follows the script statement by statement, and records the lineage of its arrays and datasets."""

from __future__ import annotations

import inspect
import linecache
import sys
import threading
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Iterator

import numpy as np

from ....records import arrays
from ....records.arrays import Array
from ..compat import tensors
from ..hooks import loops, pipelines
from ..hooks.events import FunctionCall, GradientCall, Lasting, TapeOpened
from ..hooks.patching import Hooks
from ..hooks.pipelines import DatasetMade, PythonCalled
from ..hooks.training_events import Applying
from ..step.lineage import Lineage, Statement, Version, sampled_rows
from . import statements
from .sites import Sites

_EXECUTIONS = 3  # Of each statement. Later ones are only counted.
_MOST_BYTES = 400_000_000
_SHORT_LIST = 8  # A longer list is data, and no container of arrays.


@dataclass
class _Running:
    statement: Statement
    read: list[Version]
    made: list[Version] = field(default_factory=list)


class _Stack(threading.local):
    def __init__(self) -> None:
        self.running: dict[FrameType, _Running] = {}


class LineageRecorder:
    """Objects are known by their identity, so they are followed through calls, containers and attributes.

    An array gets a new version when a statement that names it leaves it with other values. All that the statement read
    become its parents, which may be too many but is never too few.
    """

    def __init__(self, hooks: Hooks, sites: Sites) -> None:
        self.lineage = Lineage()
        self._hooks, self._sites = hooks, sites
        self._files: dict[str, dict[int, Statement]] = {}
        self._known: dict[int, tuple[Any, Version, str]] = {}  # Each object is kept alive, so its id stays its own.
        self._stack = _Stack()
        self._last_store: Statement | None = None
        self._bytes = 0
        self._under_a_tape = False
        hooks.listen(DatasetMade, self._dataset_made)
        hooks.listen(TapeOpened, self._tape_opened)
        hooks.around(GradientCall, self._gradient_call)
        hooks.around(Applying, self._unfollowed)
        hooks.around(FunctionCall, self._unfollowed)
        hooks.around(PythonCalled, self._in_another_thread)
        pipelines.publish_stages(hooks)
        hooks.callback(sys.settrace, sys.gettrace())
        sys.settrace(self._entered)
        for frame, _ in sites.user_frames():  # The script is already running: it is importing TensorFlow.
            frame.f_trace = self._entered(frame)

    def mark_used(self) -> None:
        """Training goes on inside the statements that are running."""
        for running in self._stack.running.values():
            self.lineage.used.update(running.read + running.made)

    def _tape_opened(self, _: TapeOpened) -> None:
        self._under_a_tape = True
        self.mark_used()

    def _gradient_call(self, call: GradientCall) -> Iterator[None]:
        self._under_a_tape = False
        return self._unfollowed(call)

    def _unfollowed(self, _: Lasting) -> Iterator[None]:
        """No arrays of the script's are made in here, and following each call of Keras would double the time."""
        tracer = sys.gettrace()
        sys.settrace(None)
        yield
        sys.settrace(tracer)

    def _in_another_thread(self, _: PythonCalled) -> Iterator[None]:
        sys.settrace(self._entered)
        yield

    def _entered(self, frame: FrameType, *_: Any) -> Any:
        path = frame.f_code.co_filename
        file = self._sites.user_file(path)
        # A comprehension is part of the statement around it.
        if file is None or (frame.f_code.co_name.startswith("<") and frame.f_code.co_name != "<module>"):
            return None
        if path not in self._files:
            self._files[path] = statements.by_line(loops.sources.get(path) or "".join(linecache.getlines(path)), file)
            self.lineage.statements += dict.fromkeys(self._files[path].values())
        seen: set[Statement] = set()

        def traced(frame: FrameType, event: str, result: Any) -> Any:
            with tensors.our_work():
                self._hooks.guarded(frame, self._step, frame, event, result, seen)
            return traced

        return frame.f_trace or traced  # A generator is entered again after each `yield`.

    def _step(self, frame: FrameType, event: str, result: Any, seen: set[Statement]) -> None:
        statement = self._files[frame.f_code.co_filename].get(frame.f_lineno) if event == "line" else None
        running = self._stack.running.get(frame)
        if event == "exception" or (running and running.statement is statement):
            return
        if running:
            self._finish(frame, running, [result] if event == "return" else [])
            del self._stack.running[frame]
        if statement:
            statement.executions += 1
            statement.calls += statement not in seen
            seen.add(statement)
            self._begin(frame, statement)

    def _begin(self, frame: FrameType, statement: Statement) -> None:
        running = _Running(statement, [])
        if statement.executions <= _EXECUTIONS:
            statement.function = frame.f_code.co_name
            statement.in_generator = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
            outer = self._stack.running.get(frame.f_back) if frame.f_back else None
            statement.caller = outer.statement.site if outer else None
            for item in _objects(frame, statement.reads, statement):
                # What changed unseen was filled by a loop, whose later turns are only counted.
                self._record(item, self._last_store or statement, [], is_bound=False)
                if id(item) in self._known:
                    running.read.append(self._known[id(item)][1])
        if self._under_a_tape:
            self.lineage.used.update(running.read)
        self._stack.running[frame] = running
        self._last_store = statement if statement.stores_into else self._last_store

    def _finish(self, frame: FrameType, running: _Running, results: list[Any]) -> None:
        statement = running.statement
        if statement.executions > _EXECUTIONS or (self._under_a_tape and not statement.in_generator):
            return
        given = [part for result in results for part in _parts(result, statement) if part is not None]
        bound = {id(item) for item in (*given, *_objects(frame, statement.binds, statement))}
        stored = {id(item) for item in _objects(frame, statement.stores_into, statement)}
        for item in (*given, *_objects(frame, statement.reads | statement.binds, statement)):
            self._record(item, statement, running.read, id(item) in bound, is_stored=id(item) in stored)
        if statement.in_generator or statement.function == "__getitem__":
            self.lineage.used.update(self._known[id(item)][1] for item in given if id(item) in self._known)

    def _record(
        self, item: Any, statement: Statement, parents: list[Version], is_bound: bool, is_stored: bool = False
    ) -> None:
        _, previous, old_digest = self._known.get(id(item), (None, None, ""))
        rows = _sample(item) if self._bytes < _MOST_BYTES else None
        digest = "" if rows is None else arrays.digest(rows)
        is_shared = isinstance(item, (bool, int, float, str, type(None), type(sys)))  # Its identity says nothing.
        if is_shared or not (is_stored or (digest and digest != old_digest) or (is_bound and not previous)):
            return
        version = Version(statement.site, statement, [*parents, *filter(None, [previous])], rows)
        if rows is not None:
            version.length = len(item)
            self._bytes += rows.nbytes
        self._add(item, version, digest)

    def _add(self, item: Any, version: Version, digest: str = "") -> None:
        self._known[id(item)] = item, version, digest
        self.lineage.versions.append(version)

    def _dataset_made(self, event: DatasetMade) -> None:
        site, running = self._sites.innermost(), list(self._stack.running.values())
        if site and running and running[-1].statement.executions <= _EXECUTIONS:
            earlier = [self._known[id(stage)][1] for stage in event.inputs if id(stage) in self._known]
            version = Version(site, running[-1].statement, earlier or running[-1].read, dataset=event.dataset)
            running[-1].made.append(version)
            self._add(event.dataset, version)


def _objects(frame: FrameType, names: set[str], statement: Statement) -> list[Any]:
    scope = frame.f_locals
    named = (scope[name] if name in scope else frame.f_globals.get(name) for name in sorted(names))
    return [part for item in named for part in _parts(item, statement)]


def _parts(item: Any, statement: Statement) -> list[Any]:
    """The object, and what the statement can reach inside it."""
    if isinstance(item, dict):
        item = list(item.values()) if len(item) <= _SHORT_LIST else None
    if isinstance(item, (tuple, list)) and len(item) <= _SHORT_LIST:
        return [part for member in item for part in _parts(member, statement)]
    members = {} if inspect.ismodule(item) else getattr(item, "__dict__", {})
    return [item, *(members[name] for name in sorted(statement.attributes) if name in members)]


def _sample(item: Any) -> Array | None:
    """None for anything but rows of numbers."""
    if tensors.is_eager(item) and tensors.is_numeric(item.dtype):
        item = tensors.to_numpy(item)
    elif hasattr(type(item), "iloc"):
        item = item.to_numpy()
    if isinstance(item, list) and item and isinstance(item[0], (int, float, np.number, np.ndarray)):
        chosen = [item[row] for row in sampled_rows(len(item))]
        rows = np.array(chosen) if len({np.shape(row) for row in chosen}) == 1 else None
    elif isinstance(item, np.ndarray) and item.ndim and item.size:
        rows = np.array(item[sampled_rows(len(item))])
    else:
        return None
    return rows if rows is not None and rows.dtype.kind in "fiub" else None
