"""Checks the ends of a history, finds the first point between them at which the result changes, and explains it."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from gradsleuth.bisection import hunks, questions, search
from gradsleuth.bisection.answer import Bisection, Point
from gradsleuth.bisection.commits import Commits
from gradsleuth.bisection.history import Checked, History, Setup, Unusable
from gradsleuth.bisection.questions import OfFaults, Question
from gradsleuth.bisection.releases import Releases
from gradsleuth.bisection.search import Side
from gradsleuth.results import phrases

_TRIALS_OF_HUNKS, _HUNKS_SHOWN = 6, 10


class Bisector:
    _question: Question

    def __init__(
        self, history: History, script: str, check: Callable[[Setup, str], Checked], say: Callable[[Point], None]
    ) -> None:
        """`check` keeps its results under the name that it is given. `say` gets each point once it is judged."""
        self._history, self._check, self._say = history, check, say
        self._checked: dict[int, Checked] = {}
        self._answer = Bisection(kind=history.kind, script=script, history=[point.id for point in history.points])

    def run(self) -> Bisection:
        answer, points = self._answer, self._history.points
        if self._judge_the_ends():
            *skipped, first = search.narrow(self._history.parents, self._side_of)
            if skipped:
                answer.candidates = [points[index].id for index in (*skipped, first)]
                names = phrases.names(points[index].name for index in skipped)
                answer.reason = f"It is {points[first].name}, or one before it that was skipped: {names}."
            else:
                self._explain(first)
        if isinstance(self._history, Commits):
            read = {file for checked in self._checked.values() for file in checked.files}
            if todays := self._history.todays_files(read):
                answer.remarks.append(f"Runs read your own checkout, and not the commit's: {phrases.names(todays)}.")
        return answer

    def _judge_the_ends(self) -> bool:
        """Tells whether they differ."""
        points, answer = self._history.points, self._answer
        old, new = 0, len(points) - 1
        at = old
        try:
            for at in (new, old):
                self._results_of(at)
            self._question, others = questions.ask(self._checked[old], self._checked[new])
            if isinstance(self._question, OfFaults):
                at = old if self._question.change == "appears" else new
                self._question.require_absence(self._checked[at].result)
            at = new
            sides = [self._question.side_of(self._checked[end]) for end in (new, old)]
        except Unusable as error:
            self._note(points[at], "skipped", str(error))
            answer.reason = f"{points[at].name} is an end of the range, and cannot be judged: {error}."
            return False
        for end, side in zip((new, old), sides, strict=True):
            self._note(points[end], *side)
        if points[new].side == "old":
            answer.reason = f"{points[new].name} has the same faults as {points[old].name}, and {points[new].result}."
            return False
        answer.change = self._question.change
        answer.remarks += [f"This fault goes within the range too: {fault.message}." for fault in others]
        return True

    def _results_of(self, index: int) -> Checked:
        point = self._history.points[index]
        if index not in self._checked:
            self._answer.checked.append(point)
            with self._history.prepared(point) as setup:
                self._checked[index] = checked = self._check(setup, point.id)
            point.report = str(checked.folder.report)
        return _if_it_ran(self._checked[index])

    def _side_of(self, index: int) -> Side:
        point = self._history.points[index]
        if point.side is None:
            try:
                self._note(point, *self._question.side_of(self._results_of(index)))
            except Unusable as error:
                self._note(point, "skipped", str(error))
        return point.side or "skipped"

    def _note(self, point: Point, side: Side, result: str) -> None:
        point.side, point.result = side, result
        self._say(point)

    def _explain(self, first: int) -> None:
        answer, history, question = self._answer, self._history, self._question
        # After a merge, a parent may have been ruled out without a check of its own.
        before = next((parent for parent in history.parents[first] if self._side_of(parent) == "old"), None)
        answer.first = history.points[first].id
        if isinstance(question, OfFaults) and question.change == "appears":
            answer.findings = question.shown_by(self._checked[first].result)
        if before is None:
            answer.remarks.append("No parent of it was found to be without the change, so no hunk is named.")
            return
        answer.before = history.points[before].id
        old, new = self._checked[before], self._checked[first]
        if isinstance(question, OfFaults):
            if question.change == "goes":
                answer.findings = questions.faults_beyond(old.result, new.result)
            if len(question.sought) > len(answer.findings):
                answer.remarks.append("Other faults change later in the range. Start it from here to find them.")
        elif agreement := questions.difference(old, new).agreement:
            answer.agreement = agreement.model_copy(update={"reference": history.points[before].name})
        if isinstance(history, Releases):
            answer.packages = history.changed_packages(answer.before, answer.first)
        elif isinstance(history, Commits):
            edits, answer.hunks_basis = self._cause_in(history, history.points[before], old.files | new.files)
            answer.hunks = [edit.shown for edit in edits[:_HUNKS_SHOWN]]
            answer.hunks_basis += f" The first {_HUNKS_SHOWN} of {len(edits)} are shown." * bool(edits[_HUNKS_SHOWN:])

    def _cause_in(self, commits: Commits, before: Point, read: set[Path]) -> tuple[list[hunks.Edit], str]:
        """The hunks that cause the change, and how that is known."""
        first = str(self._answer.first)
        files, reached = hunks.changed_files(commits.root, before.id, first), read.union(*(one.parents for one in read))
        used = [file for file in files if commits.copy / file in reached]
        edits = hunks.between(commits.root, before.id, first, used or files)
        blamed = [
            edit
            for edit in edits
            for file, line, sign in self._blamed_lines()
            if commits.copy / edit.file == Path(os.path.normpath(commits.script_folder / file))
            and edit.changes(line, sign)
        ]
        if not edits:
            return [], "The commit changes no file, so the script's result may vary by itself."
        if len(edits) == 1:
            return edits, "This is the commit's only hunk" + " in a file that the script reads" * (
                files[1:] != []
            ) + "."
        if blamed:
            return [edit for edit in edits if edit in blamed], "The commit changes the line at fault."
        trials = iter(range(_TRIALS_OF_HUNKS))

        def side_with(count: int) -> Side:
            with contextlib.suppress(Unusable):
                if next(trials, None) is not None:
                    with commits.prepared(before, edits[:count]) as setup:
                        return self._question.side_of(_if_it_ran(self._check(setup, f"{first}-{count}")))[0]
            return "skipped"

        left = [edits[count - 1] for count in search.narrow(search.in_a_row(len(edits) + 1), side_with)]
        if len(left) == 1:
            return left, f"The commit's {len(edits)} hunks were applied in order, and the result changes with this one."
        return left, "The cause is among these hunks, which could not be tried apart."

    def _blamed_lines(self) -> list[tuple[str, int, str]]:
        """Each with the sign that it has in a diff."""
        sign = "+" if self._answer.change == "appears" else "-"
        lines = [(one.file, one.line, sign) for one in self._answer.findings if one.file and one.line and not one.cell]
        if parting := self._answer.agreement and self._answer.agreement.parting:
            spots = ((parting.old, "-"), (parting.new, "+"))
            lines += [(spot.site.file, spot.site.line, sign) for spot, sign in spots if spot.site and spot.op]
        return lines


def _if_it_ran(checked: Checked) -> Checked:
    if checked.result.status == "not_checked" and not checked.result.faults:
        raise Unusable(checked.result.own_reason)
    return checked
