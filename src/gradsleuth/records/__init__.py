"""The records of a run, which pass between the probe and the rest as JSON.

They are plain dataclasses because the probe has no pydantic; the host validates the same classes
with it. Stored results must stay readable, so a new field needs a default.
"""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Dict, NamedTuple

from .base import Record as Record
from .base import Site as Site
from .base import digest_of as digest_of
from .base import from_tagged as from_tagged
from .base import key_of as key_of
from .base import to_json as to_json
from .base import to_tagged as to_tagged
from .trajectory import Gradient as Gradient
from .trajectory import Inventory, Update
from .trajectory import Observation as Observation

FORMAT = 1
NEEDS_MEMORY = "gradsleuth: a run was killed, most likely for memory. Failing, so that the job gets more."
IN_ANOTHER_PROCESS = "a gradient is taken in a child process, which is not observed. Check that code by itself"

# What a run may notice about its script.
SETS_A_SEED, DRAWS_IN_FUNCTIONS, MORE_STEPS = "sets_a_seed", "draws_in_functions", "more_steps"
STATEFUL_DRAWS = "stateful_draws"  # Some of those draws are made by ops with a state of their own.
NUMERICS_CHECK = "check_numerics"  # The `api` of the observation that stands for such a check, when it ends the run.
XLA_ON_A_GPU = "xla_on_a_gpu"  # Keras would compile its training step there.
CALLS_FUNCTIONS, CALLS_XLA = "calls_functions", "calls_xla"  # A `tf.function`, and one with `jit_compile`.
HASH_ORDER = "hash_order"  # Before a gradient, it made a set of other things than numbers, or hashed one.
ON_ANOTHER_BACKEND = "on_another_backend"  # Its Keras is set to JAX or PyTorch, and ran on TensorFlow.
LAST_PHASE = "last_phase"  # After its first long loop it took no further gradient, for as far as it went.
REACHED_THE_END = "reached_the_end"  # No code is left that could take a gradient.

UNTIL_END = "`--until-end` runs all of the script"

_LEAN_BYTES = 2_000_000
_NO_TIME_LIMIT = 1e9
_WATCHING_SLOWDOWN = 4

Setting = Dict[str, str]


def summary_of_devices(kinds: set[str]) -> str:
    """`gpu` if any op was placed on one: shape arithmetic stays on the CPU regardless."""
    return "gpu" if "gpu" in kinds else "cpu" if "cpu" in kinds else ""


def own_failure(error: BaseException) -> str:
    return f"gradsleuth's own code failed ({type(error).__name__}: {' '.join(str(error).split())[:150]})"


def summary_of(error: BaseException) -> str:
    """Errors from inside a `tf.function` quote a traceback first, and give their message before the failed nodes."""
    name, lines = type(error).__name__, [line.strip() for line in str(error).splitlines() if line.strip()]
    quoting = lines and lines[0].startswith(("in user code", "in converted code", "Graph execution error"))
    before_nodes = list(itertools.takewhile(lambda line: not line.startswith("[["), lines))
    own = [line for line in lines if line.startswith(f"{name}:")] or before_nodes[-1:]
    message = (own[0] if quoting and own else lines[0] if lines else "").replace(f"{name}: ", "", 1)
    message = re.sub(r"\{\{function_node \S+\}\} ", "", message)
    return f"{name}: {message[:400]}" if message else name


# What to run.


@dataclass
class Script(Record):
    variant: str
    path: str
    entry: str  # The file that Python runs, relative to the script's folder.
    args: list[str]
    digest: str  # Covers the script, its modules, inputs and arguments.
    imports: list[str]
    files: dict[str, str]  # The text of the script and of the modules that it imports.
    launch_folder: str | None = None
    writable: list[str] = field(default_factory=list)  # Folders in which its writes are real.
    revision: str = ""  # Changes when anything that its runs read does.
    module: str = ""  # Run this as `python -m` would. Then `path` only gives the folder, and `entry` may be empty.
    workdir: str = ""  # Empty for the script's own folder.
    confine: str = "on"  # Or `where_possible`, or `off`.
    network: bool = False
    is_patched: bool = False  # Then `files` hold edits of ours, which the files on disk lack.

    @property
    def working_folder(self) -> str:
        return self.workdir or os.path.dirname(self.path)

    @property
    def may_set_variables(self) -> bool:
        """Only a hint, to share an import by: a fork that finds other variables starts again, cold."""
        lines = (line for text in self.files.values() for line in re.findall(r"(?m)^.*(?:environ|dotenv).*", text))
        return any("TF_CPP_MIN_LOG_LEVEL" not in line for line in lines)  # That one changes no result.


@dataclass
class Limits(Record):
    timeout: float
    first_step: int
    max_steps: int
    max_log_bytes: int
    max_tensor_bytes: int
    leave_loops: bool = True  # Otherwise every loop runs to its end, and only the first steps are observed.
    patient: bool = False  # Waits for a loop that cannot be left, to reach what another run has reached.
    later_tensor_bytes: int | None = None  # For the gradients of all but each call's first step.
    equal_draws: bool = False  # Functions draw the same random numbers in every mode.
    watch_seconds: float = 0.0  # The steps after `max_steps` are watched for at least so long.
    until_end: bool = False  # They are watched without a limit.
    route: list[int] = field(default_factory=list)  # Where a watching run left its loops, to go the same way.
    last_phase: bool = False  # Another run has noticed `LAST_PHASE`, so this one may stop with its first long loop.
    share: float = 0.0  # If given, the run is stopped after so many seconds, and that is no failure.

    @property
    def watches(self) -> bool:
        return self.until_end or self.watch_seconds > 0


@dataclass
class PlannedRun(Record):
    run_id: str
    key: str  # Changes with anything that makes a stored run stale.
    variant: str
    setting: Setting
    repeat: int
    cold: bool
    job: str = ""
    steps: int = 0  # A brief run has this in place of `max_steps`.
    lean: bool = False
    equal_draws: bool = False
    until_end: bool = False
    between_places: bool = False  # It serves to compare its place with another.
    watch_seconds: float = 0.0
    route: list[int] = field(default_factory=list)
    last_phase: bool = False  # It saves time and changes no step, so it is no part of the key.
    share: float = 0.0

    @property
    def watches(self) -> bool:
        return self.until_end or self.watch_seconds > 0

    @property
    def window(self) -> tuple[int, ...]:
        """Runs with the same window leave each loop at the same step."""
        return (self.steps, self.watches, *self.route)

    def within(self, limits: Limits) -> Limits:
        timeout = limits.timeout * _WATCHING_SLOWDOWN if self.watches or self.route else limits.timeout
        return replace(
            limits,
            max_steps=self.steps or limits.max_steps,
            later_tensor_bytes=_LEAN_BYTES if self.lean else None,
            equal_draws=self.equal_draws,
            until_end=self.until_end,
            watch_seconds=self.watch_seconds,
            route=self.route,
            share=self.share,
            last_phase=self.last_phase or limits.last_phase,
            timeout=_NO_TIME_LIMIT if self.until_end else timeout,
        )


# What was observed.


class Caller(NamedTuple):
    """A function of the user's that is running, and its line. It never leaves its process."""

    code: CodeType
    site: Site


@dataclass
class Reset(Record):
    site: Site | None
    variables: list[str]
    after: str  # "trained" or "loaded"
    then: str  # "used" or "trained"
    observation: int  # How many observations came before it.


@dataclass(frozen=True)
class Gap(Record):
    """Something that the probe could not observe."""

    reason: str
    site: Site | None = None
    hides_faults: bool = True  # Otherwise it only makes a finding less exact.
    ours: bool = False  # The probe is at fault, so nothing else that it saw in this run is certain.
    as_written_only: bool = False  # It is no gap in a brief run or a mode of ours, if the script itself got further.
    about_the_end: bool = False  # It is no gap if another run has `REACHED_THE_END`.


@dataclass
class Watched(Record):
    """What a run saw after the observed steps."""

    steps: int  # Of its longest loop.
    grew: bool  # At its end, a gradient was orders of magnitude above its start.
    grown_at: int = 0  # The step by which that had shown.
    count: int = 0  # Of all its gradients.
    route: list[int] = field(default_factory=list)  # As in `Limits`, for as far as it got.

    @property
    def whole_route(self) -> list[int]:
        """With room to spare, since a traced run may round otherwise, and so meet a NaN later."""
        spare = self.count * 5 // 4 + 50
        return [*self.route, spare, spare][:2]


@dataclass
class Run:
    key: str
    outcome: str
    reason: str = ""
    observations: list[Observation] = field(default_factory=list)
    resets: list[Reset] = field(default_factory=list)
    effective: Setting = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    output: str = ""
    seconds: float = 0.0
    stopped: bool = False
    gpu_unusable: bool = False
    killed: bool = False
    time_limit: float = 0.0
    loops_left: list[Site] = field(default_factory=list)
    reads: str = ""  # The name of the list of what it read.
    blobs: list[str] = field(default_factory=list)  # The gradient values that were stored.
    noticed: list[str] = field(default_factory=list)
    watched: Watched | None = None
    updates: list[Update] = field(default_factory=list)
    inventory: Inventory | None = None  # None if the run did not reach its end.
    cpu_seconds: float = 0.0


# What a child process tells its worker, beside the above.


@dataclass
class Ending(Record):
    outcome: str
    reason: str = ""
    provenance: dict[str, str] = field(default_factory=dict)
    stopped: bool = False
    gpu_unusable: bool = False
    killed: bool = False
    time_limit: float = 0.0
    whole_mode: bool = False  # Skipped, and no other seed or flag would make this mode apply.


@dataclass
class Measured(Record):
    effective: Setting
    provenance: dict[str, str]


@dataclass
class Placement(Record):
    """Where a function's gradient ran, as its placed graph says."""

    device: str


@dataclass
class LoopLeft(Record):
    site: Site


@dataclass
class Noticed(Record):
    what: str


@dataclass
class LeftOut(Record):
    what: str


@dataclass
class ImportsWith(Record):
    """The variables that are set when the script imports TensorFlow. A fork that lacks one says so, and ends."""

    variables: dict[str, str]
