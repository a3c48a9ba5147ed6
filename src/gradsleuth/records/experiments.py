"""What a diagnosis can ask of a worker, and what comes back. Each experiment is one process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import Ending, Gap, Limits, Observation, PlannedRun, Record, Script, Setting
from .course import WeightOverride
from .evidence import Constants, Cuts, DeadSignal, Found, Inspection, Noise, Outline, Packed, Target, Trace, ValueCheck
from .journal import Journal
from .training import Remedy

R = TypeVar("R", bound=Record)


@dataclass
class Failed(Record):
    """The experiment did not get to its result. That says nothing about the script."""

    reason: str
    timed_out: bool = False


@dataclass
class Lost(Failed):
    """The experiment's job or worker was lost. It is not stored, so the same command tries again."""


class Search(Generic[R]):
    """What to find in a captured step. `R` is the evidence that it gives."""


@dataclass
class FindCuts(Search[Cuts], Record):
    pass


@dataclass
class FindNonFinite(Search[Found], Record):
    compiled_as: str = ""  # The mode that showed it, to try if the ops alone do not.


@dataclass
class FindFailure(Search[Found], Record):
    """The forward op whose gradient raised."""


@dataclass
class FindDeadSignal(Search[DeadSignal], Record):
    sources: list[str]


@dataclass
class Inspect(Search[Inspection], Record):
    """Whether the gradient is right, and which ops it uses. Of other steps than `ends`, it takes a selection."""

    ends: list[str] = field(default_factory=list)
    steps: int = 1  # Of the longest loop.
    # Steps that run the same ops as an earlier one, whatever the data.
    routine: list[str] = field(default_factory=list)


@dataclass
class CheckValue(Search[ValueCheck], Record):
    """The oracle alone."""


@dataclass
class JudgeLoss(Search[Found], Record):
    pass


@dataclass
class MeasureNoise(Search[Noise], Record):
    tf32: bool = False


@dataclass
class Export(Search[Trace], Record):
    with_history: bool = False  # From the script's start, with the draws that Python made.
    find_race: bool = False


@dataclass
class OutlinePython(Search[Outline], Record):
    pass


@dataclass
class FindRewrite(Search[Found], Record):
    """The first op that a compiler computes differently: by more than rounding, or at all."""

    mode: str
    large: bool


@dataclass
class ReadTarget(Search[Target], Record):
    pass


@dataclass
class ReadConstants(Search[Constants], Record):
    """What came from Python after the escape with this number."""

    since: int


@dataclass
class Nudge(Record):
    """Changes values as they leave TensorFlow: along tangents, or without them so far that any dependence shows."""

    escapes: list[int]
    tangents: Packed = ""
    step: float = 0.0


@dataclass
class Examine(Record):
    """Trace the script, and search the observations with these ids."""

    search: Search[Any]
    at: list[str]
    compiled: bool = False  # Otherwise the bodies of `tf.function`s run op by op.
    nudge: Nudge | None = None
    names: dict[str, list[str]] = field(default_factory=dict)  # By call. A trace may know its sources by others.


@dataclass
class Rerun(Record):
    """One more run that only records."""


@dataclass
class Follow(Rerun):
    """It also follows each gradient into its update, and gives a `Training`."""

    remedy: Remedy | None = None


@dataclass
class Chart(Rerun):
    """It also samples the weights around each step, and gives a `Course`."""

    whole_bytes: int = 0  # For whole values, to give to another run.


@dataclass
class Reproduce(Record):
    """Run this code as its reader will: by plain Python, with no probe."""

    code: str


@dataclass
class Workarounds(Record):
    """What a run needs because an earlier try met a limit of its sandbox."""

    paths: list[str] = field(default_factory=list)  # To make writable before it starts.
    mirror: bool = False
    copy_large_files: bool = False


@dataclass
class Launch(Record):
    """One child process. Without an experiment it is a run of the matrix."""

    script: Script
    setting: Setting
    limits: Limits
    cold: bool = False
    experiment: Examine | Rerun | Reproduce | None = None
    variables: dict[str, str] = field(default_factory=dict)
    pin_entropy: bool = False  # Also seed generators that the seed axis does not reach.
    workarounds: Workarounds = field(default_factory=Workarounds)
    is_control: bool = False  # The cold run of a study whose other runs are forks.
    overrides: list[WeightOverride] = field(default_factory=list)
    remedy: Remedy | None = None
    shards: str = ""  # Where their blobs are, and where those of a `Chart` go. The lab fills it in.


@dataclass
class Examined(Record):
    at: str
    result: Record  # The search's evidence, or `Failed`.


def results_in(journal: Journal) -> dict[str, Any]:
    """By observation. A trace that has gaps proves nothing, and evidence outlasts a later failure."""
    examined = sorted(journal.all(Examined), key=lambda one: not isinstance(one.result, Failed))
    gap = next((gap for gap in journal.all(Gap) if gap.ours), None)
    return {one.at: Failed(gap.reason) if gap else one.result for one in examined}


@dataclass
class Order(Record):
    key: str
    launch: Launch


@dataclass
class RunOrder(Order):
    """For a run that is done only on demand. It is stored like any other, and its answer is the `Run`."""

    planned: PlannedRun
    scenario_folder: str
    probe_digest: str


@dataclass
class Answer(Record):
    key: str
    ending: Ending
    results: dict[str, Any] = field(default_factory=dict)  # Of `Examine`, by observation.
    observations: list[Observation] = field(default_factory=list)  # Of `Rerun`.
    output: str = ""  # Of `Reproduce`.
