"""Which paths through the code the watched steps take, and which branches still wait for a later step."""

from __future__ import annotations

import ast
import contextlib
from collections import deque
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any, Iterable, Iterator

import numpy as np
import tensorflow as tf

from ....records import UNTIL_END, Gap, Site
from ....records.arrays import Array
from ....records.base import CallKey
from ....records.journal import Journal
from .. import traits
from ..compat import graphs, tensors
from ..hooks import conditions, ops
from ..hooks.conditions import Condition, ConditionTested
from ..hooks.events import Loop, RunEnding
from ..hooks.patching import Hooks
from .phases import Phases
from .request import Request
from .sites import Sites
from .tapes import Tapes
from .unreached_code import executed, source_file

_CHANGE_THE_STATE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.IfExp)


@dataclass
class _Tested:
    """What is known of a condition that was tested inside a loop."""

    loops: list[Loop] = field(default_factory=list)
    under_a_tape: bool = False
    in_a_callback: bool = False
    integers: dict[str, list[int]] = field(default_factory=dict)  # The values that its names had, in turn.
    opens_a_tape: dict[bool, bool] = field(default_factory=dict)  # For each outcome.


@dataclass
class _Graph:
    op_types: frozenset[str]
    switches: dict[Any, set[bool]]  # The outcomes of each predicate that a counter decides, by `tensors.key_of`.


class Branches:
    """A path is new if the step has a kind of op that its gradient call never had, or a condition that bears on the
    loss had a new outcome. A condition waits if it reads a counter, and has had only one outcome.
    """

    def __init__(self, hooks: Hooks, journal: Journal, sites: Sites, tapes: Tapes, phases: Phases) -> None:
        self._journal, self._sites, self._tapes, self._phases = journal, sites, tapes, phases
        self._tested: dict[Condition, _Tested] = {}
        self._graphs: dict[Request, _Graph] = {}
        self._running: dict[Request, list[Loop]] = {}
        self._known_ops: dict[CallKey, set[str]] = {}
        self._eager_ops: set[str] = set()
        self._new_outcome = False
        hooks.listen(ConditionTested, self._condition_tested)
        hooks.listen(RunEnding, lambda _: self._list_waiting())
        conditions.follow_autograph(hooks, sites.running_lines)
        ops.collect_types(hooks, lambda: self._eager_ops if tapes.recording else None)

    def switches_of(self, request: Request) -> list[Any]:
        """The predicates to fetch with this gradient from its graph."""
        behind = graphs.ops_behind([target for target in request.call.targets if not tensors.is_eager(target)])
        predicates = (op.inputs[op.type in traits.V1_SWITCHES] for op in behind if op.type in traits.CHOOSE)
        found = {tensors.key_of(one): one for one in predicates if tensors.can_fetch(one) and _follows_a_counter(one)}
        self._graphs[request] = _Graph(frozenset(op.type for op in behind), {key: set() for key in found})
        return list(found.values())

    def takes_a_new_path(self, request: Request, fetched: dict[Any, Array]) -> bool:
        """Takes every step."""
        is_new, self._new_outcome = self._new_outcome, False
        graph = self._graphs.get(request)
        op_types, self._eager_ops = graph.op_types if graph else self._eager_ops, set()
        known = self._known_ops.setdefault(request.key, set())
        if not known.issuperset(op_types):  # A smaller last batch changes only how shapes are computed.
            is_new |= any(op not in traits.ON_SHAPES for op in op_types - known)
            known.update(op_types)
        if graph and graph.switches:
            self._running[request] = self._phases.loops
            for key in graph.switches.keys() & fetched.keys():
                is_new |= bool(fetched[key]) not in graph.switches[key]
                graph.switches[key].add(bool(fetched[key]))
        return is_new

    def _condition_tested(self, event: ConditionTested) -> None:
        condition, frame = event.condition, event.frame
        if not self._phases.loops:
            return
        tested = self._tested.setdefault(condition, _Tested())
        tested.loops = self._phases.loops
        tested.under_a_tape |= bool(self._tapes.recording)
        if not tested.opens_a_tape:
            tested.in_a_callback = _is_callback(frame)
            for outcome in (True, False):
                named = _named(condition.arms[outcome] if condition.arms else [], frame, safely=True)
                tested.opens_a_tape[outcome] = any(value is tf.GradientTape for _, value in named)
        with tensors.our_work():
            for name, value in dict(_named([condition.test], frame)).items():
                number = _as_integer(value)
                if number is not None:
                    tested.integers.setdefault(name, []).append(number)
        if event.is_new and condition.tests > 1 and self._matters(condition, event.outcome):
            self._new_outcome |= tested.under_a_tape or self._reads_a_counter(tested, tested.loops)

    def _matters(self, condition: Condition, outcome: bool) -> bool:
        """Whether what the outcome leads to may change a gradient. What comes every so many steps logs or saves."""
        tested = self._tested[condition]
        is_periodic = any(isinstance(part, ast.Mod) for part in ast.walk(condition.test))
        if is_periodic and not tested.under_a_tape:
            return tested.opens_a_tape[outcome]
        if condition.arms is None:
            return True
        arm = condition.arms[outcome]
        if arm and isinstance(arm[-1], (ast.Break, ast.Raise)) and not tested.opens_a_tape[outcome]:
            return False  # It ends the training.
        if tested.in_a_callback and any(isinstance(part, ast.Return) for part in arm):
            return False  # It gives Keras a learning rate.
        changes = any(isinstance(part, _CHANGE_THE_STATE) for part in executed(arm))
        return changes or bool(source_file(condition.filename).open_calls(arm))

    def _reads_a_counter(self, tested: _Tested, loops: list[Loop]) -> bool:
        variables = {name for loop in loops for name in source_file(loop.filename).loop_variables(loop.line)}
        for name, values in tested.integers.items():
            rises = values[0] < values[-1] and values == sorted(values)
            if rises or name in variables or (tested.in_a_callback and "." not in name and not values[0]):
                return True
        return False

    def _list_waiting(self) -> None:
        for condition, tested in self._tested.items():
            cut = self._phases.cut_short(tested.loops)
            for outcome in {True, False} - condition.outcomes:
                if cut and self._reads_a_counter(tested, cut) and self._matters(condition, outcome):
                    line = condition.test.lineno
                    self._add_gap(f"the branch on line {line}", self._sites.at(condition.filename, line))
        for request, loops in self._running.items():
            if self._phases.cut_short(loops) and {1} & set(map(len, self._graphs[request].switches.values())):
                self._add_gap("a branch in the graph of this loss", request.site)

    def _add_gap(self, what: str, site: Site | None) -> None:
        self._journal.add(Gap(f"{what} waits for a later step or epoch than was watched. {UNTIL_END}", site))


def _follows_a_counter(predicate: Any) -> bool:
    """Whether it is computed from scalars alone, of which one is an integer that is fed or stored, or a stored flag."""
    behind = graphs.ops_behind([predicate])
    if any(tensor.shape.rank != 0 or op.type in traits.DRAWS for op in behind for tensor in op.outputs):
        return False
    for op in behind:
        dtype = op.outputs[0].dtype.base_dtype if op.outputs else tf.float32
        is_stored = op.type in traits.VARIABLE_VALUES
        if (dtype.is_integer and (is_stored or op.type in traits.BRING_DATA)) or (dtype.is_bool and is_stored):
            return True
    return False


def _is_callback(frame: FrameType) -> bool:
    caller = frame.f_back.f_code.co_filename if frame.f_back else ""
    return "keras" in caller and "callbacks" in caller


def _named(nodes: Iterable[ast.AST], frame: FrameType, safely: bool = False) -> Iterator[tuple[str, Any]]:
    """The values of this code's names and attributes. `safely` reads only those of modules, and so runs no property."""
    scope = {**frame.f_globals, **frame.f_locals}

    def resolve(node: Any) -> tuple[str, Any]:
        if isinstance(node, ast.Name):
            return node.id, scope[node.id]
        name, owner = resolve(node.value)
        if safely and not isinstance(owner, ModuleType):
            raise LookupError(name)
        return f"{name}.{node.attr}", getattr(owner, node.attr)

    for node in executed(nodes):
        if isinstance(node, (ast.Name, ast.Attribute)):
            with contextlib.suppress(Exception):  # The user's properties may raise anything.
                yield resolve(node)


def _as_integer(value: Any) -> int | None:
    """A list counts by its length, as a replay buffer does."""
    if isinstance(value, (list, deque)):
        return len(value)
    if isinstance(value, (int, np.integer)):
        return None if isinstance(value, bool) else int(value)
    tensor = tensors.tf_variable(value)
    tensor = value if tensor is None or not tf.executing_eagerly() else tf.convert_to_tensor(tensor)
    return int(tensor) if tensors.is_eager(tensor) and tensor.shape == () and tensor.dtype.is_integer else None
