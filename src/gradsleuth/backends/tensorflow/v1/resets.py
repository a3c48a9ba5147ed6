"""Notices when a session initialises variables that had been trained or loaded."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ....records import Reset
from .. import traits
from ..capture.sites import Sites
from ..capture.trajectory_recorder import TrajectoryRecorder


@dataclass
class _Effects:
    initialised: set[Any] = field(default_factory=set)
    written: dict[Any, str] = field(default_factory=dict)
    read: set[Any] = field(default_factory=set)


class ResetWatcher:
    """Variables are identified by their op. A reset counts once the fresh values are put to use."""

    def __init__(self, trajectory: TrajectoryRecorder, sites: Sites) -> None:
        self._trajectory = trajectory
        self._sites = sites
        self._effects: dict[Any, _Effects] = {}
        self._state: dict[Any, str] = {}
        self._pending: list[tuple[Reset, set[Any]]] = []

    def running(self, graph: Any, key: Any, ops: set[Any], takes_gradient: bool) -> None:
        if key not in self._effects:
            self._effects[key] = _effects_of(graph, ops, takes_gradient)
        effects = self._effects[key]
        loaded = {variable for variable, how in effects.written.items() if how == "loaded"}
        for reset, variables in self._pending:
            variables -= loaded
            if variables & effects.written.keys():
                self._report(reset, variables, "trained")
            elif variables & effects.read and not reset.then:
                self._report(reset, set(variables), "used")
        lost = {variable: self._state.pop(variable) for variable in effects.initialised if variable in self._state}
        if lost:
            after = "trained" if "trained" in lost.values() else "loaded"
            self._pending = [(reset, variables - effects.initialised) for reset, variables in self._pending]
            self._pending.append((Reset(self._sites.innermost(), [], after, "", self._trajectory.count), set(lost)))
        elif effects.initialised and any(variables & effects.initialised for _, variables in self._pending):
            earlier = self._pending[-1]
            again = Reset(self._sites.innermost(), [], earlier[0].after, "", self._trajectory.count)
            self._pending = [(again, earlier[1])]
        self._state.update(effects.written)

    def _report(self, reset: Reset, variables: set[Any], then: str) -> None:
        reset.variables, reset.then = sorted(variable.name for variable in variables), then
        self._trajectory.journal.add(dataclasses.replace(reset))
        variables.clear()


def _effects_of(graph: Any, ops: set[Any], takes_gradient: bool) -> _Effects:
    trainable = {v.op: v for v in graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)}
    effects = _Effects()
    for op in ops:
        target = _variable_behind(op.inputs[0].op) if len(op.inputs) else None
        if target not in trainable or op.type in traits.INITIALISATION_CHECKS:
            continue
        # Keras sets weights by feeding the initialiser, which leaves that input's own op unreached.
        if op is trainable[target].initializer and op.inputs[1].op in ops:
            effects.initialised.add(target)
        elif op.type in traits.ASSIGNMENTS:
            effects.written[target] = "trained" if takes_gradient else "loaded"
        elif op.type in traits.UPDATES:
            effects.written[target] = "trained"
        else:
            effects.read.add(target)
    return effects


def _variable_behind(op: Any) -> Any:
    while op.type in traits.V1_ENTRIES:
        op = op.inputs[0].op
    return op
