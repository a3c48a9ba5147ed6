"""Lets a large model's routine steps run compiled, between those that the oracle takes op by op."""

from __future__ import annotations

from typing import Iterator

from ..engine.selection import Selection
from ..hooks.events import FunctionCall
from ..hooks.patching import Hooks


class Skimmer:
    def __init__(self, selection: Selection, in_order: list[str], routine: list[str], steps: int) -> None:
        self.op_by_op = True
        self._selection, self._steps = selection, steps
        self._ahead, self._routine = list(in_order), set(routine)
        self._depth, self._per_call = 0, 1  # One call of a function may take several gradients.

    def follow_calls(self, hooks: Hooks) -> None:
        if self._routine:
            hooks.around(FunctionCall, self._call)

    def passed(self, at: str) -> None:
        self._ahead = [other for other in self._ahead if other != at]

    def is_routine(self, at: str) -> bool:
        return at in self._routine

    def _call(self, _: FunctionCall) -> Iterator[None]:
        outermost, before = not self._depth, len(self._ahead)
        if outermost:
            self.op_by_op = not all(map(self.may_skip, self._ahead[: self._per_call]))
        self._depth += 1
        yield
        self._depth -= 1
        if outermost:
            self.op_by_op, self._per_call = True, max(self._per_call, before - len(self._ahead))

    def may_skip(self, at: str) -> bool:
        return self.is_routine(at) and self._selection.skims(int(at.rpartition("@")[2]), self._steps)
