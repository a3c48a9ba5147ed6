"""Healthy training scripts, and the same scripts with one fault planted at a random phase, step and variable."""

import random
import textwrap
from dataclasses import dataclass

STYLES = ("eager", "function", "fit", "v1_reference", "v1_resource")
FAULTS = {"sign": "wrong_gradient", "scale": "wrong_gradient", "cut": "none_gradient", "nan": "non_finite"}
FAULTS |= {"loss": "non_finite", "update": "misapplied_gradient", "rate": "misapplied_gradient"}
_PLANTED = "  # planted"

# For each network: its weights, with the shape and size that each starts with, and its code.
_NETWORKS = {
    "dense": (
        {"kernel": ((6, 16), 0.4), "bias": ((16,), 0.01), "head": ((16, 1), 0.3), "gain": ((), 0.001)},
        'return tf.nn.relu(x @ w["kernel"] + w["bias"]) @ w["head"] * (1 + w["gain"])',
    ),
    "convolution": (
        {"filter": ((3, 1, 4), 0.5), "bias": ((4,), 0.001), "head": ((4, 1), 2.0), "shift": ((), 0.01)},
        """\
        features = tf.nn.conv1d(x[:, :, None], w["filter"], 1, "SAME") + w["bias"]
        return tf.reduce_mean(tf.tanh(features), 1) @ w["head"] + w["shift"]""",
    ),
    "recurrent": (
        {"into": ((1, 3), 0.5), "carry": ((3, 3), 0.3), "bias": ((3,), 0.01), "head": ((3, 1), 1.0)},
        """\
        turn = lambda state, column: tf.tanh(column @ w["into"] + state @ w["carry"] + w["bias"])
        return tf.scan(turn, tf.transpose(x)[:3, :, None], tf.zeros((8, 3)))[-1] @ w["head"]""",
    ),
    "attention": (
        {"query": ((6, 4), 0.5), "keys": ((4, 5), 0.5), "values": ((5, 1), 30.0), "warmth": ((), 0.01)},
        'return tf.nn.softmax(x @ w["query"] @ w["keys"] * tf.exp(w["warmth"])) @ w["values"] / 30',
    ),
}

_START = """\
import numpy as np
import tensorflow as tf

rng = np.random.RandomState({seed})
START = {{name: np.float32(size * rng.normal(size=shape)) for name, (shape, size) in {weights}.items()}}
X = rng.normal(size=(64, 8, 6)).astype("float32")
Y = np.sin(X[..., :1] + X[..., 1:2])
LENGTHS = {lengths}
{definitions}

def network(w, x, phase, step, late):
    w = dict(w)
{change}
{code}


def extra_loss(phase, step):
{extra_loss}


def treated(gradient, phase):
{treated}


"""

_TAPE = """\
weights = {{name: tf.Variable(value) for name, value in START.items()}}


{optimizer}
{decorator}def update(x, y, phase, step, late):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(network(weights, x, phase, step, late) - y)) + extra_loss(phase, step)
    pairs = []
    for weight, gradient in zip(weights.values(), tape.gradient(loss, list(weights.values()))):
        if gradient is not None:
            pairs.append((treated(gradient, phase), weight))
    {apply}


def run_step(phase, step):
    update(tf.constant(X[step % 64]), tf.constant(Y[step % 64]), phase, tf.constant(float(step)), step >= {step})


"""

_V1 = """\
v1 = tf.compat.v1
v1.disable_eager_execution()
v1.{control_flow}_control_flow_v2()
weights = {{name: v1.Variable(value, name=name, use_resource={resource}) for name, value in START.items()}}
x, y, count = v1.placeholder("float32", (8, 6)), v1.placeholder("float32", (8, 1)), v1.placeholder("float32", ())


def build(phase, late):
    loss = tf.reduce_mean(tf.square(network(weights, x, phase, count, late) - y)) + extra_loss(phase, count)
    variables = list(weights.values())
    pairs = [(treated(g, phase), w) for g, w in zip(tf.gradients(loss, variables), variables) if g is not None]
    return {apply}


updates = [(build(phase, False), build(phase, True)) for phase in range(len(LENGTHS))]
session = v1.Session()
session.run(v1.global_variables_initializer())


def run_step(phase, step):
    session.run(updates[phase][step >= {step}], {{x: X[step % 64], y: Y[step % 64], count: step}})


"""

_FIT = """\
import keras


class Network(keras.Model):
    def __init__(self):
        super().__init__()
        make = lambda name, value: self.add_weight(shape=value.shape, initializer=lambda *_, **__: value, name=name)
        self.parts = [make(name, value) for name, value in START.items()]
        self.count = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.phase, self.built = 0, True

    def call(self, x, training=False):
        step = tf.convert_to_tensor(self.count)
        if training:
            self.count.assign_add(1.0)
        self.add_loss(extra_loss(self.phase, step))
        return network(zip(START, map(tf.convert_to_tensor, self.parts)), x, self.phase, step, True)


class Treating(keras.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        super().update_step(treated(gradient, model.phase), variable, learning_rate)


model = Network()


def train(phase):
    model.phase = phase
    model.count.assign(0.0)
    model.compile({optimizer}, "mse"){planted}
    batches = tf.data.Dataset.from_tensor_slices((X, Y)).repeat()
    model.fit(batches, steps_per_epoch=20, epochs=LENGTHS[phase] // 20, shuffle=False, verbose=0)


"""

_LOOPS = (
    "def train(phase):\n    for step in range(LENGTHS[phase]):\n        run_step(phase, step)\n",
    "def train(phase):\n    step = 0\n    while step < LENGTHS[phase]:\n"
    "        run_step(phase, step)\n        step += 1\n",
    "def train(phase):\n    for epoch in range(LENGTHS[phase] // 20):\n"
    "        [run_step(phase, 20 * epoch + batch) for batch in range(20)]\n",
)

_WRONG_GRADIENT = """

@tf.custom_gradient{planted}
def bent(value, step):{planted}
    factor = tf.where(tf.equal(step, {step}.0), {factor}, 1.0){planted}
    return tf.identity(value), lambda upstream: (upstream * factor, None){planted}
"""
_CUTS = (
    "tf.round({v} * 4096) / 4096",
    'tf.cast(tf.cast({v} * 4096, "int32"), "float32") / 4096',
    "tf.floor({v} * 4096) / 4096",
)


@dataclass
class Mutant:
    name: str
    text: str
    symptom: str | None  # None for a healthy script.

    @property
    def planted_lines(self) -> list[int]:
        return [number for number, line in enumerate(self.text.split("\n"), 1) if line.endswith(_PLANTED)]


def make(seed: int, style: str, fault: str | None) -> Mutant:
    draw = random.Random(f"{seed} {style} {fault}")
    weights, code = _NETWORKS[draw.choice(sorted(_NETWORKS))]
    lengths = [draw.choice((20, 40, 200, 1_000_000)) for _ in range(draw.randint(1, 3))]
    phase = draw.randrange(len(lengths))
    step, variable = draw.randrange(min(50, lengths[phase])), f'w["{draw.choice(sorted(weights))}"]'
    definitions, changed = "", variable
    if fault in ("sign", "scale"):
        factor = -1.0 if fault == "sign" else draw.choice((0.1, 0.5, 0.9, 1.1, 2.0))
        definitions = _WRONG_GRADIENT.format(step=step, factor=factor, planted=_PLANTED)
        changed = f"bent(tf.identity({variable}), step)"
    elif fault == "cut":
        changed = draw.choice(_CUTS).format(v=variable)
    elif fault == "nan":
        changed = (
            f"{variable} + 1e-6 * tf.sqrt(({variable} - tf.stop_gradient({variable})) ** 2 + (step - {step}) ** 2)"
        )
    change = (
        f"    if phase == {phase}{' and late' if fault == 'cut' else ''}:\n        {variable} = {changed}{_PLANTED}"
    )
    code = textwrap.indent(textwrap.dedent(code), "    ")
    extra_loss, treated = "    return tf.constant(0.0)", "    return gradient"
    if fault == "loss":
        nan_once = f"1e-6 * tf.sqrt(tf.abs(step - {step}) - 0.5)"
        extra_loss = f"    if phase == {phase}:\n        return {nan_once}{_PLANTED}\n{extra_loss}"
    elif fault == "update":
        treated = f"    if phase == {phase}:\n        return tf.clip_by_value(gradient, 0.1, -0.1){_PLANTED}\n{treated}"
    parts = {"definitions": definitions, "change": change, "code": code, "extra_loss": extra_loss, "treated": treated}
    text = _START.format(seed=seed, weights=weights, lengths=lengths, **parts) + _training(draw, style, fault, step)
    text += "" if style == "fit" else draw.choice(_LOOPS) + "\n\n"
    phases = list(range(len(lengths)))
    text += draw.choice(
        ("".join(f"train({phase})\n" for phase in phases), f"for phase in {phases}:\n    train(phase)\n")
    )
    return Mutant(f"{style}_{fault or 'healthy'}_{seed}", text, FAULTS.get(fault or ""))


def _training(draw: random.Random, style: str, fault: str | None, step: int) -> str:
    """Half of the scripts update by hand. A planted rate reaches zero within the first ten steps."""
    planted = _PLANTED if fault == "rate" else ""
    by_hand = "[weight.assign_sub(0.02 * gradient) for gradient, weight in pairs]" if draw.random() < 0.5 else ""
    by_hand = "" if fault == "rate" else by_hand
    if style.startswith("v1"):
        rate = f'0.02 * tf.cast(count <= {step % 10}, "float32")' if fault == "rate" else "0.02"
        apply = by_hand or f"v1.train.GradientDescentOptimizer({rate}).apply_gradients(pairs)"
        # A session's update is not traced op by op, so its own line counts.
        apply += _PLANTED if fault in ("rate", "update") else ""
        control_flow = draw.choice(("enable", "disable"))
        return _V1.format(step=step, resource=style == "v1_resource", control_flow=control_flow, apply=apply)
    rate = f"tf.keras.optimizers.schedules.PiecewiseConstantDecay([{step % 10}], [0.02, 0.0])" if planted else "0.02"
    if style == "fit":
        optimizer = f"{'Treating' if fault == 'update' else 'keras.optimizers.SGD'}({rate})"
        return _FIT.format(optimizer=optimizer, planted=planted)
    made = f"optimizer = tf.keras.optimizers.SGD({rate}){planted}"
    return _TAPE.format(
        step=step,
        decorator="@tf.function\n" if style == "function" else "",
        optimizer="" if by_hand else f"{made}\noptimizer.build(list(weights.values()))\n\n",
        apply=by_hand or "optimizer.apply_gradients(pairs)",
    )
