"""What a diagnosis can ask of a worker, and what comes back. Each experiment is one process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import Ending, Gap, Limits, LoopLeft, Observation, PlannedRun, Record, Script, Setting
from .base import BlobKey, Site
from .evidence import (
    Constants,
    Cuts,
    DeadSignal,
    FailingStage,
    Found,
    Inspection,
    LineSamples,
    LossTerms,
    Noise,
    Outline,
    Packed,
    Target,
    Trace,
    ValueCheck,
)
from .journal import Journal
from .trajectory import Inventory, Update, WeightNumber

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


class SearchOfTheUpdate(Search[Found]):
    """It waits until the step's update has been made."""


@dataclass
class FindBadWrite(SearchOfTheUpdate, Record):
    """The op that made the NaN or Inf which the update wrote."""


@dataclass
class FindLostGradient(SearchOfTheUpdate, Record):
    """The op from which on the update no longer depends on the gradient."""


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
    judged: list[str] = field(default_factory=list)  # The last steps of each loop, which say whether it has learned.
    zeros: dict[str, list[str]] = field(default_factory=dict)  # By step: the sources whose gradient is about zero.
    # The first and last step of each loop in which to search for weights at which the step fails.
    descents: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # The sources that such a search must not move.


@dataclass
class FindFailingStage(Search[FailingStage], Record):
    """It collects each step that is asked for, and searches at the last."""

    last: str
    falls: bool  # Whether the loss does.
    data_alone: bool = False


@dataclass
class FindStuckBatch(Search[Found], Record):
    """The statement that gives the same batch again and again."""

    batch_size: int


@dataclass
class CheckValue(Search[ValueCheck], Record):
    """The oracle alone."""


@dataclass
class JudgeLoss(Search[Found], Record):
    pass


@dataclass
class WeighTerms(Search[LossTerms], Record):
    pass


@dataclass
class MeasureNoise(Search[Noise], Record):
    tf32: bool = False


@dataclass
class Export(Search[Trace], Record):
    with_history: bool = False  # From the script's start, with the draws that Python made.
    find_race: bool = False


@dataclass
class SampleLines(Search[LineSamples], Record):
    pass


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
    counts: dict[str, int] = field(default_factory=dict)  # `Observation.count`, to cross the steps between untraced.


@dataclass
class Rerun(Record):
    """One more run that only records."""


@dataclass
class RerunToCompare(Rerun):
    """Its trajectory has what it takes to compare it with another program's."""

    whole_bytes: int = 0  # For whole weights, to give to that program.


@dataclass
class WeightOverride(Record):
    """As this forward pass begins, the weight is set to these blobs, joined and then cut along their last axis."""

    forward_pass: int
    weight: WeightNumber
    blobs: list[BlobKey]
    start: int = 0


@dataclass
class Remedy(Record):
    """A change that is made to the script from outside, to see what it cures."""

    kind: str  # One of those in `hooks/remedies.py`.
    amount: float = 0.0
    weights: list[WeightNumber] = field(default_factory=list)
    site: Site | None = None  # It applies only while this line runs.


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
    shards: str = ""  # Where their blobs are, and where those of a `Rerun` go. The lab fills it in.


@dataclass
class Examined(Record):
    at: str
    result: Record  # The search's evidence, or `Failed`.


@dataclass
class Order(Record):
    key: str
    launch: Launch


@dataclass
class RunOrder(Order):
    """For a run that the diagnosis does itself. It is stored like any other, and its answer is the `Run`."""

    planned: PlannedRun
    scenario_folder: str
    probe_digest: str


@dataclass
class Answer(Record):
    key: str
    ending: Ending
    results: dict[str, Any] = field(default_factory=dict)  # Of `Examine`, by observation.
    observations: list[Observation] = field(default_factory=list)
    # The rest of the trajectory of a `Rerun`.
    updates: list[Update] = field(default_factory=list)
    inventory: Inventory | None = None
    blobs: list[BlobKey] = field(default_factory=list)
    loops_left: bool = False
    own_failure: str = ""
    output: str = ""  # Of `Reproduce`.

    @classmethod
    def of(cls, key: str, ending: Ending, journal: Journal) -> Answer:
        """A trace in which our own code failed proves nothing. Otherwise evidence outlasts a later failure."""
        failure = next((gap.reason for gap in journal.all(Gap) if gap.ours), "")
        examined = sorted(journal.all(Examined), key=lambda one: not isinstance(one.result, Failed))
        results = {one.at: Failed(failure) if failure else one.result for one in examined}
        answer = cls(key, ending, results, journal.all(Observation), journal.all(Update), journal.last(Inventory))
        answer.loops_left, answer.own_failure = bool(journal.last(LoopLeft)), failure
        return answer
