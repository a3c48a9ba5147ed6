"""A gradient call, described in the script's own terms."""

from __future__ import annotations

import contextlib
import functools
import re
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import tensorflow as tf

from ....records import Site, arrays, digest_of
from ....records.arrays import Array
from ..compat import tensors
from ..hooks.events import GradientCall
from ..step.model import Tape, tick
from .sites import Sites
from .tapes import Tapes
from .test_runners import running_test

_DEFAULT_NAME = re.compile(r"(Variable|Identity|Const|Placeholder|.*ReadVariableOp)?(_\d+)?")


@dataclass(eq=False)
class Request:
    call: GradientCall
    key: str
    site: Site | None
    names: list[str]
    tape: Tape | None
    executed: str
    time: int
    test: str = ""
    plain_graph: int = 0  # As in `Observation`.
    failed_op: Any = None  # The op of its backward pass at which a graph failed.
    key_at: Callable[[Site | None], str] | None = None  # The key that the same call has on another line.
    in_fit: bool = False  # It is in a graph, and its line is that of the `fit` which built it.


@dataclass
class Values:
    """What one execution of a request gave. An entry is None where there was nothing to read."""

    gradients: list[Array | None]
    sources: list[Array | None]
    targets: list[Array | None]


_given_names: dict[int, str] = {}


@contextlib.contextmanager
def named(names: dict[int, str]) -> Iterator[None]:
    """Names, by `id`, for sources that no line of the user's names."""
    _given_names.update(names)
    try:
        yield
    finally:
        _given_names.clear()


@functools.lru_cache(maxsize=1024)
def _key(shapes: str, replica: int, test: str, site: Site | None) -> str:
    place = site and [site.file, site.line]
    return digest_of(place, shapes.replace("Dimension", ""), *filter(None, [replica, test]))[:8]


def _as_a_read(source: Any) -> str:
    """In a graph, the read of a variable has no name of its own, but the variable may."""
    op = None if tensors.is_eager(source) or tensors.tf_variable(source) is not None else getattr(source, "op", None)
    while op is not None and op.type in ("Identity", "ReadVariableOp"):
        op = op.inputs[0].op
    is_named = op is not None and op.type in ("VarHandleOp", "VariableV2") and not _DEFAULT_NAME.fullmatch(op.name)
    return f"a read of {op.name}" if op is not None and is_named else ""


class Requests:
    def __init__(self, sites: Sites, tapes: Tapes) -> None:
        self._sites = sites
        self._tapes = tapes
        self._names: dict[str, list[str]] = {}

    def describe(self, call: GradientCall) -> Request:
        site = self._sites.innermost()
        # A tensor's shape may be known in one mode and not in another; a variable's always is.
        shapes = [list(s.shape) if tensors.tf_variable(s) is not None else None for s in call.sources]
        # Replicas finish in any order, so each counts as a gradient call of its own. So does each test.
        test = running_test()
        key_of = functools.partial(_key, str(shapes), tensors.replica(), test)

        def key_at(site: Site | None) -> str:
            return key_of(self._sites.start_of_statement(site))

        key = key_at(site)
        if key not in self._names:
            self._names[key] = self._name(call.sources)
        tape = self._tapes.of(call.tape)
        return Request(call, key, site, self._names[key], tape, tensors.how_it_executes(), tick(), test, key_at=key_at)

    def _name(self, sources: list[Any]) -> list[str]:
        spelled = {**self._python_names({id(source) for source in sources}), **_given_names}
        names: list[str] = []
        for index, source in enumerate(sources):
            given = "" if tensors.is_eager(source) else str(getattr(source, "path", None) or source.name).split(":")[0]
            fallback = given if not _DEFAULT_NAME.fullmatch(given) else _as_a_read(source) or f"sources[{index}]"
            name = fallback if hasattr(source, "path") else spelled.get(id(source), fallback)
            names.append(f"{name} ({index})" if name in names else name)
        return names

    def _python_names(self, wanted: set[int]) -> dict[int, str]:
        found: dict[int, str] = {}
        for frame, _ in self._sites.user_frames():
            scope = list({**frame.f_globals, **frame.f_locals}.items())
            owners = [(name, value) for name, value in scope if self._is_users_object(value)]
            scope += [(f"{name}.{attr}", held) for name, owner in owners for attr, held in list(vars(owner).items())]
            for name, value in scope:
                # A one-letter name is often a loop's leftover, so a longer one wins.
                if id(value) in wanted and (id(value) not in found or len(found[id(value)]) == 1 < len(name)):
                    found[id(value)] = name
        return found

    @staticmethod
    def _is_users_object(value: Any) -> bool:
        return type(value).__module__ == "__main__" and hasattr(value, "__dict__")


class Fetches:
    """Flattens a request's tensors for one fetch, and rebuilds the values from what comes back."""

    def __init__(self, gradients: list[Any], sources: list[Any], targets: list[Any]) -> None:
        self.tensors: list[Any] = []
        self._readers = [[self._add(item) for item in group] for group in (gradients, sources, targets)]

    def _add(self, item: Any) -> Callable[[list[Array]], Array | None]:
        start = len(self.tensors)
        if isinstance(item, tf.IndexedSlices) and item.dense_shape is not None:
            # Summed by us: TensorFlow's own conversion is nondeterministic on a GPU.
            self.tensors += [item.values, item.indices, item.dense_shape]
            return lambda fetched: arrays.densify(*fetched[start : start + 3])
        if item is None or not tensors.is_numeric(item.dtype):
            return lambda fetched: None
        self.tensors.append(item.values if isinstance(item, tf.IndexedSlices) else item)
        return lambda fetched: fetched[start]

    def rebuild(self, fetched: list[Array]) -> Values:
        return Values(*([read(fetched) for read in readers] for readers in self._readers))


def read(item: Any) -> Any:
    """A tensor with the current value of a source or target."""
    variable = tensors.tf_variable(item)
    return item if variable is None else tf.convert_to_tensor(variable)


def fetches_of(call: GradientCall, with_sources: bool = True) -> Fetches:
    sources = [read(source) if with_sources else None for source in call.sources]
    return Fetches(call.gradients, sources, [read(target) for target in call.targets])
