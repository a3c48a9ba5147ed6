"""What it costs to watch a later step, and to search for weights at which a step fails."""

import dataclasses
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Cost, Result, measure, probe
from gradsleuth.config.schema import Config
from gradsleuth.records import Observation
from gradsleuth.records.experiments import Examine, Inspect

_PROGRAMS = Path(__file__).with_name("programs")
_OBSERVED = 3
# Prints the CPU time of each block of steps, once those that are observed or compiled are over.
_CLOCK = """
import os, time
marks = []
def tick(step):
    if step >= 10 and (step - 10) % {block} == 0:
        marks.append(time.process_time())
        if len(marks) > 1:
            print("seconds", (marks[-1] - marks[-2]) / {block}, flush=True)
        if len(marks) > 10:
            os._exit(0)
"""
_TIMED_FIT = "callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: tick(step))], verbose=0"
_SMALL = """
import keras, tensorflow as tf
x = tf.random.normal((32, 8))
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
optimizer = keras.optimizers.Adam()
{decorator}
def train():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - x[:, :1]) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
for step in range(10**6):
    train()
    tick(step)
"""
_BY_HAND = "lambda y, p: -keras.ops.log(keras.ops.take_along_axis(p, keras.ops.cast(y, 'int32')[:, None], 1))"


def _step_seconds(cost: Cost) -> float:
    return statistics.median(float(line.split()[1]) for line in cost.output.splitlines() if line.startswith("seconds"))


def watching(folder: Path) -> Iterator[Result]:
    scripts = {
        f"the {path.stem}": _CLOCK.format(block=4) + path.read_text().replace("verbose=0", _TIMED_FIT)
        for path in sorted(_PROGRAMS.glob("*.py"))
    }
    scripts["161 weights, in a `tf.function`"] = _CLOCK.format(block=100) + _SMALL.format(decorator="@tf.function")
    scripts["161 weights, eager"] = _CLOCK.format(block=10) + _SMALL.format(decorator="")
    limits = dataclasses.replace(Config().limits, max_steps=_OBSERVED, until_end=True)
    for number, (name, text) in enumerate(scripts.items()):
        script = folder / f"timed{number}.py"
        script.write_text(text)
        pairs = [
            (measure(sys.executable, script, cwd=folder), probe(folder / f"{number}-{turn}", script, limits=limits)[0])
            for turn in range(3)
        ]
        plain, ours = (statistics.median(map(_step_seconds, side)) for side in zip(*pairs, strict=True))
        yield Result(
            f"a watched step of {name}",
            f"{1000 * ours:.3g} CPU-ms",
            f"the plain step: {1000 * plain:.3g} CPU-ms",
            f"{ours / plain:.2f}",
            "under 1.15",
            ours < 1.15 * plain,
        )


def search(folder: Path) -> Iterator[Result]:
    text = (_PROGRAMS / "convnet.py").read_text()
    scripts = {
        "the convnet": text,
        "it with an unguarded logarithm": text.replace('"sparse_categorical_crossentropy"', _BY_HAND),
    }
    limits = dataclasses.replace(Config().limits, max_steps=10, last_phase=True)
    for number, (name, source) in enumerate(scripts.items()):
        script = folder / f"searched{number}.py"
        script.write_text(source)
        steps = probe(folder / f"{number}-recorded", script, limits=limits)[1].all(Observation)
        counts = {seen.id: seen.count for seen in (steps[0], steps[-1])}
        ends = list(counts)
        ours, plain = (
            probe(folder / f"{number}-{side}", script, Examine(search, ends, counts=counts), limits)[0]
            for side, search in enumerate((Inspect(ends, descents=ends), Inspect(ends)))
        )
        more = ours.cpu_seconds - plain.cpu_seconds
        yield Result(
            f"the search for `nan_risk` in {name}",
            f"{ours.cpu_seconds:.1f} CPU-s",
            f"the same traced run without it: {plain.cpu_seconds:.1f} CPU-s",
            f"{more:+.1f} s",
            "under 3 s more",
            more < 3,
        )
