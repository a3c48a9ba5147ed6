"""Edits that make a loss mean what it says: its activation, shapes, terms, scale and masks."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits import activations
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import argument, called, calls, file_of, operand, replace, text

_CROSS_ENTROPIES = {
    "binary_crossentropy": "BinaryCrossentropy",
    "categorical_crossentropy": "CategoricalCrossentropy",
    "sparse_categorical_crossentropy": "SparseCategoricalCrossentropy",
}
_SQUASHING = ("softmax", "sigmoid")
_RECURRENT = ("GRU", "LSTM", "SimpleRNN", "RNN", "Bidirectional", "GlobalAveragePooling1D")


def _losses(context: Context) -> list[ast.AST]:
    """Nearest first. Under `fit` the loss is named in `compile`."""
    return list(dict.fromkeys([*context.nearby, *flow.feeding(calls(context.everywhere, "compile"))]))


def take_logits(context: Context) -> Iterator[Edit]:
    title = "tell the loss that it gets logits"
    for node in _losses(context):
        if isinstance(node, ast.Call) and called(node) in (*_CROSS_ENTROPIES, *_CROSS_ENTROPIES.values()):
            yield Edit(title, [syntax.set_keyword(node, "from_logits", "True")], Alters.LOSS)
        elif isinstance(node, ast.Constant) and (loss := _CROSS_ENTROPIES.get(syntax.string(node))):
            yield Edit(title, [replace(node, f"{file_of(node).keras}.losses.{loss}(from_logits=True)")], Alters.LOSS)


def take_probabilities(context: Context) -> Iterator[Edit]:
    """This leaves the model's predictions as they are."""
    for call in calls(_losses(context)):
        if (flag := argument(call, None, "from_logits")) and text(flag) == "True":
            yield Edit("tell the loss that it gets probabilities", [replace(flag, "False")], Alters.LOSS)


def drop_the_last_activation(context: Context) -> Iterator[Edit]:
    names = (*_SQUASHING, "relu", "tanh", "softplus") if context.finding.cause == "unreachable_targets" else _SQUASHING
    found = activations.last_first(activations.among(context.blamed, *names))
    for one in found[:1] or activations.last_first(activations.among(context.nearby, *names))[:1]:
        yield Edit(
            f"remove the last `{one.name}`", [one.removed()], Alters.LOSS, "Predictions no longer pass through it."
        )


def end_with_a_sigmoid(context: Context) -> Iterator[Edit]:
    """Where a model's plain output goes into `log(p)` and `log(1 - p)`. One logarithm alone may be of a rate."""
    layers = sorted(calls(context.nearby, "Dense"), key=lambda call: (call.lineno, call.col_offset))
    logged = (node for call in calls(context.nearby, "log") for node in flow.feeding(call.args))
    if any(map(syntax.complement_of, logged)) and layers and not argument(layers[-1], 1, "activation"):
        yield Edit(
            "end the model with a `sigmoid`", [syntax.append_argument(layers[-1], 'activation="sigmoid"')], Alters.LOSS
        )


def pair_the_entries(context: Context) -> Iterator[Edit]:
    """Flattening both sides needs no knowledge of which one is the column."""
    if context.finding.facts.get("kind", "constant") != "constant":
        return
    pairs = (node for node in context.blamed if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub | ast.Mult))
    for node in sorted(pairs, key=lambda node: isinstance(node.op, ast.Sub) != (context.finding.op == "Sub")):
        if flow.names_read(node.left) and flow.names_read(node.right):
            flat = [
                replace(side, f"{file_of(node).tf}.reshape({text(side)}, [-1])") for side in (node.left, node.right)
            ]
            yield Edit("give both sides the same shape", flat, Alters.LOSS)


def training_mode(context: Context) -> Iterator[Edit]:
    under_the_tape = flow.feeding([context.target]) if context.target else []
    models = [call for call in calls([*context.blamed, *under_the_tape]) if _calls_a_model(call)]
    for call in sorted(models, key=lambda call: call not in under_the_tape):
        if not argument(call, None, "training"):
            yield Edit(
                f"call `{text(call.func)}` in training mode",
                [syntax.append_argument(call, "training=True")],
                Alters.LOSS,
            )


def _calls_a_model(call: ast.Call) -> bool:
    made = flow.value_of(call.func)
    is_a_loss = "loss" in text(made).partition("(")[0].lower()
    return text(call.func) == "self" or (isinstance(made, ast.Call) and not is_a_loss)


def add_the_penalties(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "minimize", "compute_gradients") if not context.target else []:
        splices = [
            replace(loss, f"{text(loss)} + {file_of(call).tf}.losses.get_regularization_loss()")
            for loss in call.args[:1]
        ]
        yield Edit("add the regularisers to the loss", splices, Alters.LOSS)
    if not context.target or not context.sources:
        return
    loss, weights = flow.definition(context.target), flow.value_of(context.sources)
    if loss and isinstance(weights, ast.Attribute):
        new = f"{text(loss) if isinstance(loss, ast.BinOp) else operand(loss)} + sum({text(weights.value)}.losses)"
        yield Edit("add the model's penalties to the loss", [replace(loss, new)], Alters.LOSS)


def average_over_replicas(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "reduce_mean"):
        replicas = f"{file_of(call).tf}.distribute.get_strategy().num_replicas_in_sync"
        if len(call.args) == 1 and not call.keywords:
            average = f"{file_of(call).tf}.nn.compute_average_loss({text(call.args[0])})"
            yield Edit("average over the global batch", [replace(call, average)], Alters.LOSS)
        yield Edit("divide by the number of replicas", [replace(call, f"{text(call)} / {replicas}")], Alters.LOSS)


def scale_the_penalty(context: Context) -> Iterator[Edit]:
    for call in calls(context.feeding, "add_n", "sum", "l2_loss", "reduce_sum"):
        if call in context.blamed or text(call).endswith(".losses)"):
            new = f"{file_of(call).tf}.nn.scale_regularization_loss({text(call)})"
            yield Edit("share the penalty among the replicas", [replace(call, new)], Alters.LOSS)


def pass_the_mask_on(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "Lambda"):
        yield Edit(
            "pass the mask through this layer", [syntax.set_keyword(call, "mask", "lambda _, mask: mask")], Alters.LOSS
        )


def give_the_mask(context: Context) -> Iterator[Edit]:
    """In a functional model, to the layers after the one that loses it."""
    applied = [call for call in calls(context.everywhere) if isinstance(call.func, ast.Call) and len(call.args) == 1]
    masks = [mask for call in applied if (mask := _mask_made_by(call))]
    users = [call for call in applied if called(call.func) in _RECURRENT and not argument(call, None, "mask")]
    for mask in masks[:1]:
        yield Edit(
            "give the mask to the layers that need it",
            [syntax.append_argument(call, f"mask={mask}") for call in users],
            Alters.LOSS,
        )


def _mask_made_by(call: ast.Call) -> str | None:
    assert isinstance(call.func, ast.Call)
    ops, given = f"{file_of(call).keras}.ops", text(call.args[0])
    if called(call.func) == "Masking":
        padding = argument(call.func, 0, "mask_value")
        return f"{ops}.any({ops}.not_equal({given}, {text(padding) if padding else 0}), axis=-1)"
    return f"{ops}.not_equal({given}, 0)" if argument(call.func, None, "mask_zero") else None


def transpose(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "reshape"):
        given, shape = argument(call, 0, "tensor"), argument(call, 1, "shape")
        if given and shape and (rank := len(syntax.elements(shape))) > 1:
            new = f"{file_of(call).tf}.transpose({text(given)}, {(1, 0, *range(2, rank))})"
            yield Edit("swap the axes with `transpose`", [replace(call, new)], Alters.LOSS)


def along_the_last_axis(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "softmax", "log_softmax", "l2_normalize", "normalize"):
        axis = argument(call, 1, "axis")
        splice = replace(axis, "-1") if axis else syntax.append_argument(call, "axis=-1")
        yield Edit("work along the last axis", [splice], Alters.LOSS)


def sum_like_the_other_term(context: Context) -> Iterator[Edit]:
    """A mean over the features beside a sum over them is too light by their number."""
    for call in calls(context.nearby, "reduce_mean") if context.finding.facts.get("kind") == "swamped" else []:
        if argument(call, 1, "axis"):
            new = text(call.func).replace("reduce_mean", "reduce_sum")
            yield Edit("sum both terms over the features", [replace(call.func, new)], Alters.LOSS)


def flip_the_sign(context: Context) -> Iterator[Edit]:
    for node in context.blamed if context.finding.facts.get("kind") == "sign" else []:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and syntax.number(node) is None:
            yield Edit("drop this minus sign", [replace(node, text(node.operand))], Alters.LOSS)


EDITS: Edits = [
    (["loss_mismatch:logits_as_probabilities"], take_logits),
    (["non_finite:domain"], end_with_a_sigmoid),
    (["loss_mismatch:probabilities_as_logits"], take_probabilities),
    (["loss_mismatch:probabilities_as_logits", "loss_mismatch:unreachable_targets"], drop_the_last_activation),
    (["broadcast", "mask_ignored:weights_broadcast", "not_learning:loss"], pair_the_entries),
    (["inference_mode"], training_mode),
    (["loss_mismatch:unused_penalty"], add_the_penalties),
    (["replica_scaling:replica_mean"], average_over_replicas),
    (["replica_scaling:penalty"], scale_the_penalty),
    (["mask_ignored:lost"], pass_the_mask_on),
    (["mask_ignored:lost", "mask_ignored:after_recurrent"], give_the_mask),
    (["mixed_examples:layout"], transpose),
    (["mixed_examples:normalised"], along_the_last_axis),
    (["not_learning:loss"], sum_like_the_other_term),
    (["not_learning:loss"], flip_the_sign),
]
