"""Searches the steps of one run, by running the script again under a trace."""

from collections.abc import Callable, Iterable
from typing import Any

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Setting
from gradsleuth.records.experiments import Examine, Failed, Lost, Nudge, R, Search
from gradsleuth.results.rows import Row


class Tracer:
    def __init__(self, subject: Subject, row: Row, setting: Setting | None = None, pin_entropy: bool = True) -> None:
        self.row = row
        self._subject = subject
        self._setting = setting
        self._pin_entropy = pin_entropy
        self._needed_compiling: set[str] = set()

    def examine(
        self, search: Search[R], at: Iterable[str], shows: Callable[[R], bool] = lambda result: True
    ) -> dict[str, R | Failed]:
        """Trace op by op first. What fails or does not show that way is looked for in the compiled functions."""

        def is_open(result: R | Failed) -> bool:
            return (
                not (result.timed_out or isinstance(result, Lost)) if isinstance(result, Failed) else not shows(result)
            )

        results = self._once(Examine(search, list(dict.fromkeys(at))))
        rest = [identity for identity, result in results.items() if is_open(result)]
        for identity, result in self._once(Examine(search, rest, compiled=True)).items() if rest else ():
            if not isinstance(result, Failed):
                results[identity] = result
                self._needed_compiling.add(identity)
        return results

    def one(self, search: Search[R], at: str, shows: Callable[[R], bool] = lambda result: True) -> R | Failed:
        return self.examine(search, [at], shows)[at]

    def compiled(self, search: Search[R], at: str) -> R | Failed:
        result: R | Failed = self._once(Examine(search, [at], compiled=True))[at]
        return result

    def again(self, search: Search[R], at: str, nudge: Nudge | None = None, **how: Any) -> R | Failed:
        """In the way that reached this observation before, so that the two results can be compared."""
        result: R | Failed = self._once(Examine(search, [at], at in self._needed_compiling, nudge), **how)[at]
        return result

    def _once(self, examine: Examine, **how: Any) -> dict[str, Any]:
        asked = filter(None, map(self.row.observations.get, examine.at))
        examine.names = {seen.call: [gradient.name for gradient in seen.gradients] for seen in asked}
        answer = self._subject.ask(self.row, examine, self._setting, pin_entropy=self._pin_entropy, **how)
        if isinstance(answer, Lost):
            return dict.fromkeys(examine.at, answer)
        ending = answer.ending
        missed = Failed(ending.reason or "the traced run did not get that far", timed_out=ending.outcome == "timeout")
        return {identity: answer.results.get(identity, missed) for identity in examine.at}
