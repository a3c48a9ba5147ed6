"""A training loop that the script does not own is left, and the next phase is reached."""

import sys
import textwrap

import pytest

from gradsleuth.records import LoopLeft, Observation
from tests.unit.test_watching import TOP, run  # noqa: F401

LIBRARY = """
import collections, contextlib
def with_a_break(step, n):
    for i in range(n):
        step()
        if i < 0:
            break
def with_an_end(step, n):
    done = 0
    while done < n:
        step()
        done += 1
    return "whole"
def in_epochs(step, n):
    for epoch in range(n):
        for batch in range(n):
            step()
        summary = "whole"
    return summary
def bare(step, n):
    for _ in range(n):
        step()
def bare_and_endless(step, n):
    with contextlib.suppress(Exception):
        while True:
            step()
def around(inner, step, n):
    inner(step, n)
    return str("whole")
def in_parts(step, n):
    for _ in range(n):
        for_each_part(step)
    return "whole"
def over_stages(step, stages):
    for stage in stages:
        stage(step, 1000)
def for_each_part(step):
    for _ in range(2):
        step()
"""
FIRST_LINE = len(TOP.splitlines()) + 3


@pytest.fixture
def phases_of(run, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "trainer.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "trainer", raising=False)

    def phases_of(statement, step="learn"):
        text = f"import collections, trainer\nstep = {step}\n{textwrap.dedent(statement)}\n"
        journal = run(text + "assert abs(w[0]) > 0.7\ntrainer.bare(step, 2)\n")  # Fewer than 18 steps were taken.
        steps = [(seen.call.partition("#")[2], seen.step) for seen in journal.all(Observation)]
        return steps, [left.site.line for left in journal.all(LoopLeft)]

    return phases_of


@pytest.mark.parametrize(
    "statement",
    [
        "assert trainer.around(trainer.with_a_break, step, 1000) == 'whole'",
        "assert trainer.with_an_end(step, 1000) == 'whole'",
        "assert trainer.in_epochs(step, 1000) == 'whole'",
        "assert trainer.around(trainer.bare, step, 1000) == 'whole'",
        "assert trainer.in_parts(step, 1000) == 'whole'",
        "trainer.bare_and_endless(step, 1000)",
        "collections.deque(map(lambda _: step(), range(1000)), maxlen=0)",
    ],
)
@pytest.mark.parametrize("step", ["learn", "tf.function(learn)"])
def test_it_is_left_and_the_library_still_returns_its_result(phases_of, statement, step):
    steps, left = phases_of(statement, step)
    assert steps == [("", 1), ("", 2), ("", 3), ("2", 1), ("2", 2)]
    assert left == [FIRST_LINE]
    assert sys.gettrace() is None


def test_a_librarys_next_stage_is_reached_and_its_epochs_are_left(phases_of):
    steps, _ = phases_of(
        "trainer.over_stages(step, [trainer.with_a_break, *[trainer.with_an_end] * 100])", "lambda: learn(tf.tanh)"
    )
    assert [phase for phase, step in steps if step == 1] == ["", "2", "3", "4"]


def test_a_call_whose_result_would_be_lost_runs_to_its_end(phases_of):
    _, left = phases_of("results = list(map(lambda _: step(), range(9)))\nassert len(results) == 9")
    assert left == []


def test_a_short_loop_inside_each_turn_is_not_left(phases_of):
    _, left = phases_of("for epoch in range(1000):\n    trainer.for_each_part(step)")
    assert left == [FIRST_LINE]
