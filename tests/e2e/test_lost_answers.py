"""Losing stored answers or runs never turns a fault into a clean pass.

One real worker makes a default study of faulty scripts. All that follows diagnoses from what it stored.
"""

import random
import sys

import pytest

from gradsleuth.aggregation import verdict
from gradsleuth.config.yaml_file import Document
from gradsleuth.diagnosis import job
from gradsleuth.diagnosis.lab import Lab
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner import stamps
from gradsleuth.scheduling import invalidation
from gradsleuth.scheduling.study import LAUNCH_FOLDER, Study
from tests.support import write_scenario

pytestmark = pytest.mark.quick

LOOP = """
import numpy as np
import tensorflow as tf
w, scale = tf.Variable([1.0, 2.0]), 1.0
{top}
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum({term})
    w.assign_sub(0.1 * tape.gradient(loss, w))
for n in range(5):
    step()
    scale = {scale}
"""
DOUBLED = "doubled = tf.custom_gradient(lambda x: (tf.sin(x), lambda upstream: 2 * upstream * tf.cos(x)))"
FAULTS = {
    "non_finite": {"term": "tf.sqrt(tf.abs(w - w))"},  # As the first fault, it is traced in the first run too.
    "wrong_gradient": {"top": DOUBLED, "term": "doubled(w)"},
    "mismatch": {"top": "@tf.function", "term": "scale * w * w", "scale": "0.5"},
    "exploding_gradient": {"term": "500 * w * w"},
}
HEALTHY = {"top": "", "term": "w * w", "scale": "1.0"}


@pytest.fixture(scope="module")
def plan_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lost")
    write_scenario(folder / "s", {symptom: LOOP.format(**HEALTHY | parts) for symptom, parts in FAULTS.items()})
    matrix = {"seed": "0", "device": "cpu", "mode": ["as_written", "eager"], "determinism": "off", "threads": "default"}
    config = {"scenarios": str(folder / "s"), "results": str(folder / "out"), "matrix": matrix, "cross": "seed"}
    with pytest.MonkeyPatch.context() as patch:
        for name in (stamps.DIGESTS, "CUDA_VISIBLE_DEVICES", "TF_FORCE_GPU_ALLOW_GROWTH"):
            patch.setenv(name, "")  # The lab sets them, and this restores them.
        patch.setenv(LAUNCH_FOLDER, str(folder))
        study = Study(Document(config | {"thorough": "off", "cold_control": "off"}))
        invalidation.prepare(study)
        file, (place,) = study.folder.scenario("s") / "plan.json", study.places.values()
        file.write_text(study.plan("s").model_dump_json())
        stored = StoredScenario(file)
        with Lab(stored, place, sys.executable, 1, folder / "diagnosis.json") as lab:
            lab.do_planned_runs()
            job.diagnose_place(place, lab)
    return file


def results_without(plan_file, lost):
    shards = {shard: shard.read_bytes() for shard in plan_file.parent.glob("shards/*.jsonl")}
    try:
        for shard, content in shards.items():
            shard.write_bytes(b"".join(line for line in content.splitlines(keepends=True) if line not in lost))
        diagnosed = job.collect(plan_file)
        return [verdict.merge(diagnosed.stored, script).result for script in diagnosed.scripts]
    finally:
        for shard, content in shards.items():
            shard.write_bytes(content)


def records(plan_file, kind):
    lines = [line for shard in plan_file.parent.glob(f"shards/*.{kind}.jsonl") for line in shard.open("rb")]
    assert len(lines) >= len(FAULTS)
    return lines


def assert_no_clean_pass(plan_file, lost):
    for result in results_without(plan_file, lost):
        found = result.variant in [fault.symptom for fault in result.faults]
        assert found or result.status != "checked", (result.variant, [line[:300] for line in lost])


def test_with_nothing_lost_each_fault_is_found_without_a_gap(plan_file):
    results = {one.variant: ([f.symptom for f in one.faults], one.status) for one in results_without(plan_file, [])}
    assert results == {symptom: ([symptom], "checked") for symptom in FAULTS}


@pytest.mark.parametrize("kind", ["answers", "runs"])
def test_losing_any_one_record_leaves_the_fault_or_a_gap(plan_file, kind):
    for line in records(plan_file, kind):
        assert_no_clean_pass(plan_file, [line])


def test_the_trace_of_the_first_run_stands_in_for_a_lost_later_one(plan_file):
    traces = [line for line in records(plan_file, "answers") if b'"symptom":"non_finite"' in line]
    assert len(traces) > 1
    (result,) = [one for one in results_without(plan_file, traces[1:]) if one.variant == "non_finite"]
    assert [(fault.op, fault.line) for fault in result.faults] == [("Sqrt", 7)]


def test_losing_several_records_leaves_the_fault_or_a_gap(plan_file):
    lines, draws = records(plan_file, "answers") + records(plan_file, "runs"), random.Random(0)
    for _ in range(10):
        assert_no_clean_pass(plan_file, draws.sample(lines, len(lines) // 4))
