"""How much of the matrix a scenario runs before its diagnosis starts."""

import functools
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from gradsleuth.config.scenario import Scenario
from gradsleuth.config.schema import Config
from gradsleuth.records import Setting
from gradsleuth.scheduling import matrix

Kind = Literal["triage", "thorough", "survey"]
ColdControl = Literal["auto", "on", "off"]  # `on` plans one. Unless it is `off`, a sign of hash order brings more.

# Step 2 is the first after an update, and the first for which no graph is traced. Step 3 is a spare.
BRIEF_STEPS = 3
# A set of two strings has the same order in half of all processes, so one control run is too few.
_CONTROLS_FOR_HASH_ORDER = 4


def kind_of(config: Config, scenario: Scenario) -> Kind:
    """Chooses how the scenario is planned and diagnosed. Expectations need all runs, as they may name any setting."""
    if scenario.file.survey:
        return "survey"
    has_expectations = any(variant.expect for variant in scenario.file.variants.values())
    return "thorough" if config.thorough or has_expectations else "triage"


def _cold_control(config: Config, kind: Kind) -> ColdControl:
    if config.start == "cold" or (config.only and "run_to_run" not in config.only):
        return "off"
    return "on" if config.cold_control == "auto" and kind != "triage" else config.cold_control


class Effort(BaseModel):
    """The matrix of a scenario, and which of its runs are planned.

    A thorough study and a survey plan every repeat of every setting. Triage plans one run in each place, and
    `diagnosis/triage.py` requests the rest. Repeats are numbered from 0, and the cold control runs follow them.
    """

    kind: Kind = "thorough"
    axes: matrix.Matrix = {}
    cross: list[str] = []
    repeats: int = 1
    all_cold: bool = False
    cold_control: ColdControl = "on"
    until_end: bool = False
    watch_seconds: float = 0.0
    brief_steps: int = 0  # Zero where every run is a whole one.

    @classmethod
    def of(cls, config: Config, kind: Kind) -> "Effort":
        return cls(
            kind=kind,
            axes=config.axes,
            cross=config.cross,
            repeats=config.repeats,
            all_cold=config.start == "cold",
            cold_control=_cold_control(config, kind),
            until_end=config.until_end,
            watch_seconds=0.0 if config.until_end else config.watch,
            brief_steps=BRIEF_STEPS if kind == "triage" and config.max_steps > BRIEF_STEPS else 0,
        )

    @property
    def thorough(self) -> bool:
        return self.kind != "triage"

    @functools.cached_property
    def control(self) -> Setting:
        return matrix.control(self.axes)

    @functools.cached_property
    def settings(self) -> list[Setting]:
        expand = matrix.in_each_place if self.kind == "survey" else matrix.expand
        return expand(self.axes, self.cross)

    def controls_for_hash_order(self) -> list[tuple[Setting, int]]:
        """The setting and repeat of each. They are whole, since the order may matter only at a late step."""
        count = 0 if self.cold_control == "off" else _CONTROLS_FOR_HASH_ORDER
        return [(self.control, self.repeats + number) for number in range(count)]

    def planned_runs(self) -> Iterator[tuple[Setting, int, int]]:
        """The setting, repeat and steps of each, for one script."""
        controls = [(self.control, self.repeats, self.brief_steps)] if self.cold_control == "on" else []
        if self.thorough:
            yield from controls
            yield from ((setting, repeat, 0) for setting in self.settings for repeat in range(self.repeats))
            return
        for setting in matrix.distinct(self.control | {"env": s["env"], "device": s["device"]} for s in self.settings):
            if controls and setting == self.control:
                yield from controls
            else:
                yield setting, 0, self.brief_steps
