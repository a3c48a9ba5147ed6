"""A handful of the mutation benchmark's scripts: each style and each fault once."""

import itertools

import pytest

from benchmarks import mutants, mutation
from tests.support import MINIMAL, NO_CONTROL, check, write_scenario

pytestmark = [pytest.mark.large, pytest.mark.xdist_group("mutants")]

CHOSEN = [mutants.make(100, style, fault) for style, fault in zip(itertools.cycle(mutants.STYLES), mutants.FAULTS)]
CHOSEN += [mutants.make(0, "v1_reference", "sign"), mutants.make(0, "v1_resource", "rate")]
CHOSEN += [mutants.make(1, "eager", "update")]  # Its first phase diverges when the gradients are negated.
CHOSEN += [mutants.make(1, "v1_reference", "update")]  # It assigns to reference variables by hand.


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutants")
    write_scenario(folder / "s", {mutant.name: mutant.text for mutant in CHOSEN})
    return check(folder, "s", config=MINIMAL + NO_CONTROL + "repeats: 1\n")


@pytest.mark.parametrize("mutant", CHOSEN, ids=lambda mutant: mutant.name)
def test_the_planted_fault_is_located(results, mutant):
    assert mutation.is_located(mutant, results.script(mutant.name))
