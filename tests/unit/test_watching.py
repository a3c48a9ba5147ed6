"""The watching run, in this process: what it records, which branches it lists, and how it numbers steps."""

import dataclasses
import textwrap

import pytest

from gradsleuth.backends.tensorflow import watch
from gradsleuth.backends.tensorflow.capture import gaps, phases, unreached_code
from gradsleuth.backends.tensorflow.capture.sites import Sites
from gradsleuth.backends.tensorflow.hooks import conditions, loops, yields
from gradsleuth.backends.tensorflow.hooks.events import RunEnding
from gradsleuth.backends.tensorflow.hooks.patching import Hooks
from gradsleuth.config.axes import AXES
from gradsleuth.config.schema import Config
from gradsleuth.diagnosis import step_numbers
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import LAST_PHASE, Ending, Gap, Noticed, Observation, PlannedRun, Run, Script, Update
from gradsleuth.records.experiments import Launch
from gradsleuth.records.journal import Journal
from gradsleuth.results.rows import Row

TOP = """
import keras, numpy as np, tensorflow as tf
w = tf.Variable([1.0, 2.0])
def learn(loss_of=tf.square):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(loss_of(w))
    w.assign_sub(0.01 * tape.gradient(loss, w))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Observes three steps of each loop. With `route` it watches, and leaves its loops at those counts."""

    def run(text, route=()):
        file, journal, sites = tmp_path / "train.py", Journal(), Sites(tmp_path, tmp_path, tmp_path)
        file.write_text(TOP + textwrap.dedent(text))
        limits = dataclasses.replace(Config().limits, max_steps=3, patient=True, route=list(route))
        limits.watch_seconds = 1.0 if route else 0.0
        setting = {name: axis.untouched for name, axis in AXES.items()}
        monkeypatch.setattr(phases, "running_test", lambda: "")  # No loop is left inside a test.
        unreached_code.source_file.cache_clear()
        with Hooks() as hooks:
            gaps.report_to(journal, hooks)
            loops.install(hooks, lambda path: False)
            conditions.install(hooks)
            watch.record(hooks, journal, sites, Launch(Script("", "", "", [], "", [], {}), setting, limits))
            exec(loops.compile_gated(file.read_text(), str(file)), {"__name__": "train"})
            hooks.publish(RunEnding(Ending("ok")))
        assert not any(gap.ours for gap in journal.all(Gap))
        return journal

    return run


def test_a_gradient_in_a_statement_of_several_lines_is_one_call_with_and_without_autograph(run):
    text = """
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(w * w)
        return tf.identity(
            tape.gradient(loss, w)
        )
    step(), tf.function(step)()
    """
    eager, graph = run(text).all(Observation)
    assert (eager.executed, graph.executed, eager.key) == ("eager", "graph", graph.key)


def test_a_graph_is_plain_unless_its_gradient_passes_a_branch(run):
    text = """
    @tf.function
    def step():
        tf.debugging.assert_positive(w)
        learn()
        learn(tf.tanh)
        learn(lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x))
    step()
    """
    assert [bool(seen.plain_graph) for seen in run(text).all(Observation)] == [True, True, False]


def test_only_news_is_recorded_after_the_window(run):
    text = """
    for step in range(1, 12):
        learn(tf.square if step < 6 else tf.abs if step < 11 else lambda w: tf.sqrt(0 * w))
    """
    steps = run(text, route=(99, 99)).all(Observation)
    assert [(seen.step, seen.new_path, seen.is_finite) for seen in steps[3:]] == [(6, True, True), (11, True, False)]


def test_stages_of_long_loops_each_get_some_steps(run):
    text = """
    for stage in range(5):
        for step in range(600):
            learn(lambda w: tf.sqrt((4 - stage) * w))
    """
    bad = next(seen for seen in run(text, route=(8, 99)).all(Observation) if not seen.is_finite)
    assert (bad.step, bad.after_leaving.line) == (8 + 3 * 4 + 1, 10)


@pytest.mark.parametrize(
    ("outer", "body", "phases_seen"),
    [
        ("range(9)", "pass", 1),
        ("['a.csv', 'b.csv']", "pass", 1),
        ("[0, 1]", "pass", 2),
        ("['pretrain', 'finetune']", "pass", 2),
        ("range(9)", "mean = keras.metrics.Mean()", 1),
        ("range(9)", "w = tf.Variable([1.0, 2.0])", 9),
        ("range(9)", "optimizer = keras.optimizers.Adam()", 6),
        ("[0.5] * 13", "pass", 13),
    ],
)
def test_a_turn_is_a_phase_if_it_sets_up_or_tries_something(run, outer, body, phases_seen):
    journal = run(f"for turn in {outer}:\n    {body}\n    for step in range(600):\n        learn()")
    assert len({seen.call for seen in journal.all(Observation)}) == phases_seen
    assert (Noticed(LAST_PHASE) in journal.entries) == (phases_seen == 1)


IN_A_GRAPH = "@tf.function\ndef late(step):\n    learn(lambda w: term(w, step))\n"
# AutoGraph takes equal code in two files for one function, so each test gives it a docstring of its own.
TERM = "def term(w, step):\n    {!r}\n    if step > 500:\n        w = tf.sqrt(w)\n    return w\n"


@pytest.mark.parametrize(
    ("body", "waits"),
    [
        ("if step > 500: w.assign(w / 2)", True),
        ("scale = float(step > 500)", True),
        ("learn(lambda w: term(w, step))", True),
        ("late(tf.constant(step))", True),
        ("late(step)", True),
        ("if step > 2: w.assign(w / 2)", False),
        ("if step > 500: print(w.numpy())", False),
        ("if (step + 1) % 500 == 0: save()", False),
        ("if step > 500: save(); break", False),
        ("if w[0] > 500: w.assign(w / 2)", False),
        ("if SIZE > 500: w.assign(w / 2)", False),
    ],
)
def test_a_branch_that_waits_for_a_counter_is_a_gap(run, body, waits):
    journal = run(
        f"{TERM.format(body)}{IN_A_GRAPH}SIZE = 1\nfor step in range(600):\n    learn()\n    {body}", route=(11, 11)
    )
    assert any("waits for a later step" in gap.reason for gap in journal.all(Gap)) == waits


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("for step in range(4): learn()", 200),
        ("for step in range(1, 5): learn()", 200),
        ("for step in range(2801, 2805): learn()", 3000),
        (
            """
            optimizer = keras.optimizers.SGD()
            optimizer.iterations.assign(2800)
            for _ in range(2):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(w * w)
                optimizer.apply([tape.gradient(loss, w)], [w])
            """,
            3000,
        ),
    ],
)
def test_a_resumed_training_is_told_its_own_step(run, text, told):
    journal = run(text)
    row = Row(PlannedRun("", "", "", {}, 0, False), Run("", "ok", "", journal.all(Observation)))
    row.run.updates = journal.all(Update)
    at = f"{row.run.observations[0].call}@200"
    finding = Diagnosed(symptom="non_finite", cause="", severity="fault", message="NaN, from step 200", step=200, at=at)
    step_numbers.renumber(finding, [row])
    assert (finding.message, finding.step) == (f"NaN, from step {told}", told)


GENERATOR = """
import numpy as np
def scaled(rows):
    return np.log(rows)
def batches(table):
    for rows in table:
        cleaned = np.where(rows > 0, np.nan, 0)
        cleaned = np.nan_to_num(cleaned)
        x = scaled(rows + cleaned)
        x /= 2
        yield x, rows
with np.errstate(all="ignore"):
    list(batches(np.array([[1.0, 2.0], [3.0, VALUE]])))
"""


@pytest.mark.parametrize(("value", "line", "was_given"), [(0.0, 4, False), (float("nan"), 4, True)])
def test_a_generators_bad_value_has_the_line_that_first_had_it(value, line, was_given):
    with Hooks() as hooks:
        yields.install(hooks)
        exec(loops.compile_gated(GENERATOR, "<program>"), {"VALUE": value})
        (item,) = yields.bad_items
    assert (item.number, item.line, item.was_given) == (1, line, was_given)
