"""Which runs a study does in any case, and which it holds ready for the diagnosis to ask for."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.config.axes import changes_of
from gradsleuth.config.schema import Config
from gradsleuth.records import Setting
from gradsleuth.scheduling import matrix

# The second step is the first after an update and the first that a graph is not traced for. The third is spare.
BRIEF_STEPS = 3


@dataclass(frozen=True)
class Slot:
    """A run, apart from its script."""

    setting: Setting
    repeat: int
    cold: bool
    steps: int = 0
    lean: bool = False
    equal_draws: bool = False
    until_end: bool = False
    between_places: bool = False
    on_demand: bool = False


def brief_steps(config: Config) -> int:
    """Zero where a brief run would be a whole one."""
    return BRIEF_STEPS if config.max_steps > BRIEF_STEPS else 0


def slots(config: Config, settings: list[Setting], controls: int, thorough: bool) -> Iterator[Slot]:
    cold, control = config.start == "cold", matrix.control(config.axes)
    brief = 0 if thorough else brief_steps(config)
    for number in range(controls):
        # Several are wanted where the order of a set may matter, and that can begin at any step.
        yield Slot(control, config.repeats + number, True, brief if controls == 1 else 0, lean=not thorough)
    for setting in settings:
        seeds_only = setting["seed"] in ("none", control["seed"])
        changed = changes_of(setting).keys()
        opens_a_place = not changed and setting["seed"] == control["seed"] and not (controls and setting == control)
        for steps in dict.fromkeys((brief, 0)):
            for repeat in range(config.repeats):
                slot = Slot(setting, repeat, cold, steps, lean=not thorough and bool(steps or not repeat))
                is_first = opens_a_place and (steps, repeat) == (brief, 0)
                yield dataclasses.replace(slot, on_demand=not (thorough or is_first))
                if seeds_only and (changed <= {"mode"} or changed == {"determinism"}) and not (thorough and repeat):
                    yield dataclasses.replace(slot, equal_draws=True, on_demand=True)
        if config.until_end and seeds_only and not changed:
            yield Slot(setting, 0, cold, lean=True, until_end=True, on_demand=True)


def neutral_slots(config: Config, settings: list[Setting], thorough: bool) -> Iterator[Slot]:
    """The runs by which places are compared: seeded, at equal draws and without TF32.

    Those with determinism off serve where a version lacks the switch, or refuses an op under it.
    """
    places = matrix.distinct(setting for setting in matrix.openings(config.axes, settings) if setting["seed"] == "none")
    seed, brief = matrix.first_integer_seed(config.axes) or "0", 0 if thorough else brief_steps(config)
    for place, determinism in itertools.product(places if places[1:] else (), ("on", "off")):
        setting = place | {"seed": seed, "determinism": determinism, "tf32": _tf32_off(place)}
        for repeat, steps in enumerate((0, brief)[: config.repeats]):
            yield Slot(
                setting,
                repeat,
                config.start == "cold",
                steps,
                not thorough,
                equal_draws=True,
                between_places=True,
                on_demand=True,
            )


def _tf32_off(setting: Setting) -> str:
    return "default" if setting["device"] == "cpu" else "off"
