"""Edits to a model's layers and starting weights."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits import activations
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import argument, called, calls, file_of, replace, text

_PIECEWISE_LINEAR = ("relu", "relu6", "leaky_relu")
_RECURRENT = ("LSTM", "GRU", "SimpleRNN")


def default_initialisers(context: Context) -> Iterator[Edit]:
    layers = calls(context.blamed if context.finding.cause == "dead_units" else context.everywhere)
    for name in ("kernel_initializer", "bias_initializer"):
        given = [(call, value) for call in layers if (value := argument(call, None, name))]
        yield Edit(f"use the default `{name}`", [syntax.remove_argument(*one) for one in given], Alters.LOSS)


def random_start(context: Context) -> Iterator[Edit]:
    """Biases may stay at zero."""
    zeros = calls((call.args[0] for call in calls(context.nearby, "Variable") if call.args), "zeros")
    matrices = [call for call in zeros if len(call.args) == 1 and syntax.elements(flow.value_of(call.args[0]))[1:]]
    splices = [
        replace(call, f"{file_of(call).tf}.random.stateless_normal({text(call.args[0])}, [{seed}, 0], stddev=0.1)")
        for seed, call in enumerate(matrices)
    ]
    yield Edit("start the weights at random values", splices, Alters.LOSS)


def leaky_units(context: Context) -> Iterator[Edit]:
    yield Edit(
        "use a leaky ReLU",
        [one.swapped("leaky_relu") for one in activations.among(context.blamed, "relu")],
        Alters.LOSS,
    )


def unsaturated_units(context: Context) -> Iterator[Edit]:
    """A sigmoid on one unit is the output."""
    found = activations.among(context.nearby, "sigmoid", "tanh")
    hidden = [
        one
        for one in found
        if syntax.number(argument(one.call, 0, "units")) != 1 and called(one.call) not in _RECURRENT
    ]
    yield Edit(
        "use `elu`, which does not saturate for positive inputs", [one.swapped("elu") for one in hidden], Alters.LOSS
    )


def drop_the_normalisation(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "LayerNormalization", "GroupNormalization", "UnitNormalization"):
        title, holder = "leave out the normalisation over one entry", syntax.parent(call)
        if isinstance(holder, ast.List):
            yield Edit(title, [syntax.remove_item(holder.elts, call)], Alters.LAYERS)
        elif isinstance(holder, ast.Call) and holder.func is call and holder.args:
            yield Edit(title, [replace(holder, text(holder.args[0]))], Alters.LAYERS)
        elif called(holder) == "add":
            yield Edit(title, [syntax.remove(syntax.statement(call))], Alters.LAYERS)


def smooth_activations(context: Context) -> Iterator[Edit]:
    splices = [one.swapped("tanh") for one in activations.among(context.nearby, *_PIECEWISE_LINEAR)]
    yield Edit("use `tanh`, which has a second derivative", splices, Alters.LOSS)


def bound_the_recurrence(context: Context) -> Iterator[Edit]:
    for one in activations.among(context.blamed, "relu"):
        if called(one.call) in _RECURRENT:
            yield Edit("bound the recurrent state with `tanh`", [one.swapped("tanh")], Alters.LOSS)


def sigmoid_for_one_unit(context: Context) -> Iterator[Edit]:
    has_one_entry = any(
        link.blamed and link.op == "Softmax" and link.shape.endswith(" 1)") for link in context.finding.path
    )
    for one in activations.among(context.blamed, "softmax") if has_one_entry else []:
        yield Edit("use a `sigmoid` for the one output", [one.swapped("sigmoid")], Alters.LOSS)


EDITS: Edits = [
    (
        [
            "zero_gradient:dead_units",
            "zero_gradient:zero_weights",
            "zero_gradient:saturation",
            "zero_gradient:vanishing",
            "not_learning:model",
        ],
        default_initialisers,
    ),
    (["zero_gradient:zero_weights"], random_start),
    (["zero_gradient:dead_units"], leaky_units),
    (["zero_gradient:vanishing"], unsaturated_units),
    (["zero_gradient:axis_of_one"], drop_the_normalisation),
    (["zero_gradient:piecewise_linear"], smooth_activations),
    (["zero_gradient:constant", "zero_gradient:axis_of_one"], sigmoid_for_one_unit),
    (["exploding_gradient"], bound_the_recurrence),
]
