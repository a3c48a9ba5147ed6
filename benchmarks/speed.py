"""How fast studies and diagnoses are, each against the usual way of doing the same."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import AS_WRITTEN, BIAS, ROOT, Cost, Result, check, measure, probe, size_in_megabytes, tool
from gradsleuth.records import Observation
from gradsleuth.records.experiments import Examine, Examined, Export, Inspect

_RUNS, _SAMPLE = 400, 20
_JOB_PER_RUN = """
rule all:
    input: expand("{{n}}.txt", n=range({runs}))
rule one:
    output: "{{n}}.txt"
    shell: "'{python}' '{script}' > {{output}} 2>&1"
"""
_FINITE_DIFFERENCES = """
import time
def loss_of(*weights):
    return tf.reduce_mean(tf.square(y - net.stateless_call(weights, [], x)[0]))
started = time.perf_counter()
tf.test.compute_gradient(loss_of, [tf.convert_to_tensor(weight) for weight in net.trainable_variables])
print("seconds", time.perf_counter() - started)
"""
_TIMED_STEPS = """
import time
for _ in range(9):
    started = time.perf_counter()
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(np.arange(4), model(images, training=True)))
    gradients = tape.gradient(loss, model.trainable_variables)
    print("seconds", time.perf_counter() - started)
    model.trainable_variables[0].assign_sub(1e-6 * gradients[0])
"""
_MODELS = ROOT / "tests" / "cases" / "models"


def _printed_seconds(cost: Cost) -> float:
    return statistics.median(float(line.split()[1]) for line in cost.output.splitlines() if line.startswith("seconds"))


def throughput(folder: Path) -> Iterator[Result]:
    (folder / "Snakefile").write_text(_JOB_PER_RUN.format(runs=_SAMPLE, python=sys.executable, script=BIAS))
    plain = _SAMPLE / measure(tool("snakemake"), "--cores", "all", cwd=folder).seconds
    ours = _RUNS / check(folder, BIAS, {"matrix": AS_WRITTEN, "repeats": _RUNS}).seconds
    against = f"a job per run, sample of {_SAMPLE}: {plain:.2f} runs/s"
    yield Result(
        f"{_RUNS} runs, to the report",
        f"{ours:.1f} runs/s",
        against,
        f"{ours / plain:.1f}",
        "at least 15",
        ours >= 15 * plain,
    )


def latency(folder: Path) -> Iterator[Result]:
    script = ROOT / "tests" / "cases" / "reported" / "c19.py"
    pairs = [
        (measure(sys.executable, script, cwd=folder), check(folder, script, None, out=f"out{n}")) for n in range(3)
    ]
    plain, ours = (statistics.median(cost.seconds for cost in side) for side in zip(*pairs, strict=True))
    yield Result(
        "`check` of a small script",
        f"{ours:.1f} s",
        f"`python script.py`: {plain:.1f} s",
        f"{ours / plain:.1f}",
        "at most 5",
        ours <= 5 * plain,
    )


def oracle(folder: Path) -> Iterator[Result]:
    seen = probe(folder / "recorded", BIAS)[1].last(Observation)
    ours = probe(folder / "traced", BIAS, Examine(Inspect(), [seen.id]))[1].last(Examined).result.value.seconds
    (folder / "plain.py").write_text(BIAS.read_text() + _FINITE_DIFFERENCES)
    plain = _printed_seconds(measure(sys.executable, "plain.py", cwd=folder))
    against = f"`tf.test.compute_gradient`: {plain:.0f} s"
    yield Result(
        "the oracle on 10,801 parameters",
        f"{ours:.3f} s",
        against,
        f"{plain / ours:.0f}",
        "at least 300",
        plain >= 300 * ours,
    )


def steps(folder: Path) -> Iterator[Result]:
    script = folder / "steps.py"
    script.write_text((_MODELS / "resnet.py").read_text() + _TIMED_STEPS)
    times: dict[str, list[float]] = {"plain": [], "recorded": [], "traced": []}
    for turn in range(3):  # The speed of a step differs widely between processes.
        times["plain"].append(_printed_seconds(measure(sys.executable, script, cwd=folder)))
        # This is the costliest trace: it hashes every tensor.
        for name, examine in (("recorded", None), ("traced", Examine(Export(with_history=True), ["never"]))):
            times[name].append(_printed_seconds(probe(folder / f"{name}{turn}", script, examine)[0]))
    plain = statistics.median(times["plain"])
    for name, limit in (("recorded", 1.3), ("traced", 3)):
        ours = statistics.median(times[name])
        yield Result(
            f"a {name} step of ResNet50",
            f"{ours:.2f} s",
            f"the plain step: {plain:.2f} s ({min(times['plain']):.2f} to {max(times['plain']):.2f})",
            f"{ours / plain:.2f}",
            f"at most {limit}",
            ours <= limit * plain,
        )


def memory(folder: Path) -> Iterator[Result]:
    script = _MODELS / "resnet_planted.py"
    plain = measure(sys.executable, script, cwd=folder).megabytes
    ours = check(folder, script, {"matrix": AS_WRITTEN | {"threads": ["default", "1"]}}).megabytes
    stored = size_in_megabytes(folder / "out")
    yield Result(
        "diagnosis of ResNet50, peak memory",
        f"{ours:.0f} MB",
        f"the plain script: {plain:.0f} MB",
        f"{ours / plain:.1f}",
        "at most 3",
        ours <= 3 * plain,
    )
    yield Result("its result folder", f"{stored:.0f} MB", "", "", "under 1 GB", stored < 1000)
