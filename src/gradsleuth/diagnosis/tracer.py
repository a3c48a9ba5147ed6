"""Searches the steps of one run, by running the script again under a trace."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Observation, Setting
from gradsleuth.records.experiments import Examine, Failed, Lost, Nudge, R, Remedy, Search
from gradsleuth.results.rows import Row


class Tracer:
    """Asks for searches in the steps of one run.

    A run only records. To search one of its steps, the script runs again under the same setting, and that step is
    captured op by op. The tracer remembers which steps showed only inside the script's compiled functions.
    """

    def __init__(
        self,
        subject: Subject,
        row: Row,
        setting: Setting | None = None,
        pin_entropy: bool = True,
        hurry: bool = False,
        remedy: Remedy | None = None,
    ) -> None:
        """With `hurry`, the steps long before a searched one run at full speed, and leave no trace."""
        self.row = row
        self._hurry = hurry or row.planned.watches or bool(row.planned.route)
        self._subject = subject
        self._setting = setting
        self._how: dict[str, Any] = {"pin_entropy": pin_entropy, "remedy": remedy}
        self.op_by_op: dict[str, Observation] = {}  # The steps as the runs that were traced op by op took them.
        self._needed_compiling: set[str] = set()

    def copy(self) -> "Tracer":
        other = copy.copy(self)
        other.op_by_op, other._needed_compiling = dict(self.op_by_op), set(self._needed_compiling)
        return other

    def needed_compiling(self, at: str) -> bool:
        return at in self._needed_compiling

    def examine(
        self, search: Search[R], at: Iterable[str], shows: Callable[[R], bool] = lambda result: True
    ) -> dict[str, R | Failed]:
        """Trace op by op first. What fails or does not show that way is looked for in the compiled functions."""

        def needs_compiling(result: R | Failed) -> bool:
            if isinstance(result, Failed):
                return not result.timed_out and not isinstance(result, Lost)
            return not shows(result)

        results = self.once(Examine(search, list(dict.fromkeys(at))))
        rest = [identity for identity, result in results.items() if needs_compiling(result)]
        if rest:
            for identity, result in self.once(Examine(search, rest, compiled=True)).items():
                if isinstance(result, Lost) and not isinstance(results[identity], Failed):
                    results[identity] = result
                elif not isinstance(result, Failed):
                    results[identity] = result
                    self._needed_compiling.add(identity)
        return results

    def one(self, search: Search[R], at: str, shows: Callable[[R], bool] = lambda result: True) -> R | Failed:
        return self.examine(search, [at], shows)[at]

    def over_steps(self, search: Search[R], at: list[str]) -> R | Failed:
        """A search that collects these steps, and has its result at the last."""
        result: R | Failed = self.once(Examine(search, at, self.needed_compiling(at[-1])))[at[-1]]
        return result

    def compiled(self, search: Search[R], at: str) -> R | Failed:
        result: R | Failed = self.once(Examine(search, [at], compiled=True))[at]
        return result

    def all_compiled(self, search: Search[R], at: list[str]) -> dict[str, R | Failed]:
        results: dict[str, R | Failed] = self.once(Examine(search, at, compiled=True))
        self._needed_compiling.update(at)
        return results

    def again(self, search: Search[R], at: str, nudge: Nudge | None = None, **how: Any) -> R | Failed:
        """In the way that reached this observation before, so that the two results can be compared."""
        result: R | Failed = self.once(Examine(search, [at], self.needed_compiling(at), nudge), **how)[at]
        return result

    def once(self, examine: Examine, **how: Any) -> dict[str, Any]:
        """One traced run. Each observation gets the search's result, or `Failed`."""
        asked = list(filter(None, map(self.row.observations.get, examine.at)))
        if self._hurry:
            examine.counts = {seen.id: seen.count for seen in asked}
        examine.names = {seen.call: [gradient.name for gradient in seen.gradients] for seen in asked}
        answer = self._subject.ask(self.row, examine, self._setting, **self._how | how)
        if isinstance(answer, Lost):
            return dict.fromkeys(examine.at, answer)
        if not (examine.compiled or examine.nudge):
            self.op_by_op.update((seen.id, seen) for seen in answer.observations)
        ending = answer.ending
        missed = Failed(ending.reason or "the traced run did not get that far", timed_out=ending.outcome == "timeout")
        return {identity: answer.results.get(identity, missed) for identity in examine.at}
