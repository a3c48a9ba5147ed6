"""Expands the matrix into settings."""

import itertools
import math
from collections.abc import Iterable, Iterator

from gradsleuth.config.axes import AXES, device_kind
from gradsleuth.records import Setting

Matrix = dict[str, list[str]]


def as_written(matrix: Matrix) -> Setting:
    """The script with nothing changed, on the first environment and device."""
    return {name: axis.untouched for name, axis in AXES.items()} | {name: matrix[name][0] for name in ("env", "device")}


def distinct(settings: Iterable[Setting]) -> list[Setting]:
    return list({tuple(setting.values()): setting for setting in settings}.values())


def first_seed(matrix: Matrix) -> str:
    """The first integer seed, or "none" if the matrix has none."""
    return next((seed for seed in matrix["seed"] if seed != "none"), "none")


def control(matrix: Matrix) -> Setting:
    """The setting of the cold control run. It is seeded, so that its digest can be compared."""
    return as_written(matrix) | {"seed": first_seed(matrix)}


def size_of_product(matrix: Matrix, cross: list[str]) -> int:
    return math.prod(len(matrix[name]) for name in cross)


def expand(matrix: Matrix, cross: list[str]) -> list[Setting]:
    baseline = {name: matrix[name][0] for name in AXES}
    product = (
        baseline | dict(zip(cross, values, strict=True))
        for values in itertools.product(*(matrix[name] for name in cross))
    )
    return distinct([as_written(matrix), control(matrix), *product, *_one_at_a_time(matrix, cross, baseline)])


def in_each_place(matrix: Matrix, cross: list[str]) -> list[Setting]:
    """Only the matrix's own values, with the same settings on every environment and device."""
    places = itertools.product(matrix["env"], matrix["device"])
    settings = (one for env, device in places for one in expand(matrix | {"env": [env], "device": [device]}, cross))
    return [setting for setting in settings if all(value in matrix[axis] for axis, value in setting.items())]


def _one_at_a_time(matrix: Matrix, cross: list[str], baseline: Setting) -> Iterator[Setting]:
    """Whether a script repeats on its own is not known yet, so plan both ways of seeding it."""
    seeds = ["none", first_seed(matrix)]
    for name, axis in AXES.items():
        if name in cross or len(matrix[name]) == 1:
            continue
        devices = [device for device in matrix["device"] if device_kind(device) == axis.only_on]
        for device, seed, value in itertools.product(devices or [baseline["device"]], seeds, matrix[name]):
            yield baseline | {"device": device, "seed": seed} | {name: value}
