"""Holds an edited script against the original: it must train as much, compute the same, and learn no worse."""

import difflib
import math
from collections.abc import Iterable, Iterator

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis import learning
from gradsleuth.analysis.learning import LossCurve
from gradsleuth.diagnosis import silencing
from gradsleuth.diagnosis.patches.candidate import Alters, Candidate
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import Training, final_mean
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation, Site, arrays
from gradsleuth.records.evidence import LineSamples
from gradsleuth.records.experiments import Failed, SampleLines
from gradsleuth.results import phrases
from gradsleuth.results.distance import finite_or_none
from gradsleuth.results.findings import Fix

# A rate near zero would end these too, so the loss must then fall.
_ABOUT_LEARNING = ["exploding_gradient", "not_learning", "zero_gradient:dead_units", "zero_gradient:saturation"]


class _Side:
    """One script's training. Its gradient calls are told by their order, since an edit moves their lines."""

    def __init__(self, subject: Subject, pinned: bool) -> None:
        self.subject, training = subject, Training(subject)
        self.row = training.row
        trajectory = training.rerun() if pinned else training.trajectory
        self.trajectory = None if isinstance(trajectory, Failed) else trajectory
        steps = [step.seen for step in self.trajectory.steps] if pinned and self.trajectory else None
        self.calls = _by_call(steps or list(self.row.observations.values()))
        self.curves = list(learning.curves(self.trajectory)) if self.trajectory else []

    @property
    def amounts(self) -> dict[str, int]:
        """Counted by line, since a faulty script may make its sources or weights anew at each step."""
        sources = _most_by_line((steps[0].site, len(steps[0].gradients)) for steps in self.calls)
        moved = _most_by_line((update.site, len(update.moved)) for update in self.row.run.updates)
        distinct = len({weight for update in self.row.run.updates for weight in update.moved})
        return {
            "gradient calls": len(sources),
            "sources of a gradient": sum(sources),
            "weights that move": min(sum(moved), distinct),
        }

    @property
    def steps(self) -> int:
        return max(map(len, self.calls))

    def updates_before(self, seen: Observation) -> list[str]:
        """They also move the weights that are no sources of this call."""
        return [update.samples for update in self.row.run.updates if update.time < seen.time]

    def loss_of(self, seen: Observation) -> float:
        """Without any loss scale. NaN where it has no value."""
        scales = (update.loss_scale for update in self.row.run.updates if update.time > seen.time)
        return math.nan if seen.loss is None or seen.bad_loss else seen.loss / (next(scales, 1) if seen.scaled else 1)


class Comparison:
    """Each test gives the harm that it finds, as text that follows a "but"."""

    def __init__(self, original: Subject, patched: Subject, finding: Diagnosed, candidate: Candidate) -> None:
        # A rerun also seeds the generators that a run leaves alone.
        pinned = bool(original.group_of(original.plainest(original.own)).divergence)
        self._pinned = pinned and candidate.alters.keeps_the_first_loss
        self._before, self._after = _Side(original, self._pinned), _Side(patched, self._pinned)
        self._finding, self._candidate = finding, candidate
        self._found_equal = ""

    def harm(self) -> str:
        return (
            self._trains_less()
            or self._computes_otherwise(self._before.calls, self._after.calls)
            or self._learns_worse()
        )

    def harm_in_later_steps(self, patched: Subject) -> str:
        before, after = self._before.subject.watching, patched.watching
        assert before and after
        showed_at = before.observations[self._finding.at].count if self._finding.at in before.observations else 0
        if (after.run.watched.count if after.run.watched else 0) < showed_at:
            return "then the script did not get to the step at fault"
        self._before.row, self._after.row, self._after.subject = before, after, patched
        return self._computes_otherwise(*(_by_call(list(row.observations.values())) for row in (before, after)))

    def _trains_less(self) -> str:
        before, after = self._before, self._after
        enough = 1 if self._candidate.alters == Alters.LAYERS else math.inf
        fewer = (what for what, amount in before.amounts.items() if after.amounts[what] < min(amount, enough))
        what = next(fewer, "steps" if 2 * after.steps < before.steps else "")
        return f"then it had fewer {what}" if what else ""

    def _computes_otherwise(self, before: list[list[Observation]], after: list[list[Observation]]) -> str:
        for old, new in self._steps_at_equal_weights(before, after):
            was, now = self._before.loss_of(old), self._after.loss_of(new)
            if not math.isfinite(was):
                return "" if old.built_only or not old.bad_loss else self._changes_a_line(old, new)
            if not abs(now - was) <= self._tolerance * max(abs(was), old.target or 0.0, thresholds.SMALL_LOSS):
                return f"at the same weights it changed the loss of step {old.step}, from {was:.4g} to {now:.4g}"
            self._found_equal = self._found_equal or "At equal weights the loss is unchanged."
        return ""

    def _steps_at_equal_weights(
        self, before: list[list[Observation]], after: list[list[Observation]]
    ) -> Iterator[tuple[Observation, Observation]]:
        """The first step, and any later one that the edit has not yet had an effect on."""
        if self._candidate.alters.keeps_the_first_loss:
            yield before[0][0], after[0][0]
        if self._candidate.alters == Alters.GRADIENT:
            pairs = [
                (old, new)
                for olds, news in zip(before, after, strict=False)
                for old in olds
                for new in news
                if old.step == new.step
            ]
            for old, new in sorted(pairs, key=lambda pair: pair[0].count)[1:]:
                if old.weights != new.weights or self._before.updates_before(old) != self._after.updates_before(new):
                    return
                yield old, new

    @property
    def _tolerance(self) -> float:
        in_half = any("float16" in gradient.dtype for gradient in self._before.calls[0][0].gradients)
        return (
            thresholds.SAME_HALF_LOSS if in_half or self._candidate.alters == Alters.PRECISION else thresholds.SAME_LOSS
        )

    def _changes_a_line(self, old: Observation, new: Observation) -> str:
        """Where the loss was NaN, the values on the way to it must stay wherever they were finite."""
        before, after = (
            Tracer(side.subject, side.row).one(SampleLines(), seen.id)
            for side, seen in ((self._before, old), (self._after, new))
        )
        if isinstance(before, Failed) or isinstance(after, Failed):
            return "its values could not be compared with the script's"
        for site, was, now in self._lines_in_both(before, after):
            finite = np.isfinite(was)
            size = np.abs(was[finite]) + np.median(np.abs(was[finite])) if finite.any() else 0.0
            if not np.all(
                np.abs(now[finite] - was[finite]) <= self._tolerance * np.maximum(size, thresholds.SMALL_LOSS)
            ):
                return f"it changed values on line {site.line} that were finite before"
            self._found_equal = "The values that were finite are unchanged."
        return ""

    def _lines_in_both(
        self, before: LineSamples, after: LineSamples
    ) -> Iterator[tuple[Site, arrays.Array, arrays.Array]]:
        now = dict(zip(after.sites, zip(after.shapes, arrays.decode(after.values), strict=True), strict=True))
        moved = {
            name: new_lines(self._before.subject.script.files[name], text)
            for name, text in self._candidate.files.items()
        }
        for site, shape, was in zip(before.sites, before.shapes, arrays.decode(before.values), strict=True):
            twin = Site(site.file, moved[site.file].get(site.line, 0)) if site.file in moved else site
            if twin in now and now[twin][0] == shape:
                yield site, was, now[twin][1]

    def _learns_worse(self) -> str:
        before, after = self._before, self._after
        if silencing.matches(self._finding, _ABOUT_LEARNING):
            curve = self._curves_at_fault[1]
            if curve and not _falls(curve):
                return "then the loss did not fall"
        if self._finding.symptom == "mismatch":  # Its later steps never ran as written, so their loss sets no level.
            return ""
        for old, new in zip(before.curves, after.curves, strict=False):
            if old.trend != "falls" or (before.trajectory and learning.has_a_rival(old, before.trajectory)):
                continue
            was, now = final_mean(old.losses), final_mean(new.losses[: len(old.losses)])
            is_same_loss = self._candidate.alters == Alters.GRADIENT
            if new.trend in ("flat", "rises") or (
                is_same_loss and now - was > thresholds.LEARNS_WORSE * (old.losses[0] - was)
            ):
                return f"then it learned less: the loss ended at {now:.3g}, against {was:.3g}"
        return ""

    @property
    def _curves_at_fault(self) -> tuple[LossCurve | None, LossCurve | None]:
        call = self._finding.at.rpartition("@")[0]
        before, after = self._before.curves, self._after.curves
        longest = max(range(len(after)), key=lambda i: len(after[i].steps), default=0)
        index = next((i for i, curve in enumerate(before) if curve.steps[0].seen.call == call), longest)
        return next(iter(before[index:]), None), next(iter(after[index:]), None)

    def fix(self, identical_runs: int) -> Fix:
        old, new = self._curves_at_fault
        was, now = self._last_loss(self._before, old), self._last_loss(self._after, new)
        row = self._after.row
        steps = max(row.run.watched.steps if row.run.watched else 0, *(seen.step for seen in row.observations.values()))
        outcome = f"{identical_runs} runs give identical gradients" if identical_runs else "the problem is gone"
        sentences = [
            f"In a trial of {phrases.count(steps, 'step')}, {outcome} and no new fault appears.",
            self._found_equal,
        ]
        if new and not identical_runs and np.ptp(new.losses):
            sentences.append(
                f"With the patch the loss goes {_course(new, steps)}"
                + (f", and without it {_course(old, steps)}." if old else ".")
            )
        elif math.isfinite(now) and not identical_runs and _figure(now) != _figure(was):
            had_none = self._before.calls[-1][-1].built_only
            sentences.append(
                f"With the patch the loss is {_figure(now)}"
                + ("." if had_none else f", and without it {_figure(was)}.")
            )
        return Fix(
            title=self._candidate.title,
            result=" ".join(filter(None, [*sentences, self._candidate.catch])),
            loss_before=finite_or_none(was),
            loss_after=finite_or_none(now),
        )

    @staticmethod
    def _last_loss(side: _Side, curve: LossCurve | None) -> float:
        return curve.losses[-1] if curve else side.loss_of(side.calls[-1][-1])


def _most_by_line(counts: Iterable[tuple[Site | None, int]]) -> list[int]:
    return list(dict(sorted(counts, key=lambda pair: pair[1])).values())


def _by_call(steps: list[Observation]) -> list[list[Observation]]:
    calls: dict[str, list[Observation]] = {}
    for seen in steps:
        calls.setdefault(seen.call, []).append(seen)
    return list(calls.values())


def new_lines(old: str, new: str) -> dict[int, int]:
    """Where each line went. Lines that were rewritten are paired from their end, since new ones come before."""
    opcodes = difflib.SequenceMatcher(None, old.split("\n"), new.split("\n"), autojunk=False).get_opcodes()
    return {
        line: twin
        for _, start, end, new_start, new_end in opcodes
        for line, twin in zip(range(end, start, -1), range(new_end, new_start, -1), strict=False)
    }


def _falls(curve: LossCurve) -> bool:
    """A few steps have no trend, so their ends must do."""
    is_short = len(curve.steps) < thresholds.STEPS_FOR_A_TREND
    return curve.trend == "falls" or (is_short and curve.losses[-1] < curve.losses[0])


def _course(curve: LossCurve, steps_of_the_trial: int) -> str:
    span = f" in {phrases.count(len(curve.steps), 'step')}" if len(curve.steps) != steps_of_the_trial else ""
    return f"from {_figure(curve.losses[0])} to {_figure(curve.losses[-1])}{span}"


def _figure(loss: float) -> str:
    return f"{loss:.3g}" if math.isfinite(loss) else "NaN or Inf"
