"""Edits to the input pipeline."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import argument, called, calls, file_of, replace, text

# TensorFlow's function for each of NumPy's or Python's, and their parameters. Without any, the arguments are the shape.
_DRAWS: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("normal", "gauss"), ("normal", ("loc", "scale", "size"))),
    **dict.fromkeys(("uniform", "randint", "integers"), ("uniform", ("low", "high", "size"))),
    "random": ("uniform", ("size",)),
    "rand": ("uniform", ()),
    "randn": ("normal", ()),
}
_TF_NAMES = {"loc": "mean", "scale": "stddev", "low": "minval", "high": "maxval"}


def shuffle_after_zip(context: Context) -> Iterator[Edit]:
    for zipped in (call for call in calls(context.everywhere, "zip") if syntax.receiver(call)):
        if shuffles := [call for call in calls(flow.feeding(zipped.args), "shuffle") if syntax.receiver(call)]:
            undone = [syntax.drop_method(call) for call in shuffles]
            shuffle = text(shuffles[0]).removeprefix(text(shuffles[0].func))
            yield Edit(
                "shuffle inputs and labels together",
                [*undone, syntax.append_to(zipped, f".shuffle{shuffle}")],
                Alters.DRAWS,
            )


def one_permutation(context: Context) -> Iterator[Edit]:
    """For arrays that are each given an order of their own."""
    if not (blamed := context.statement):
        return
    beside = [node for one in syntax.block_of(blamed) if not hasattr(one, "body") for node in syntax.walk(one)]
    file, title = file_of(blamed), "reorder inputs and labels together"
    order = file.unused_name("order")
    indexes = [
        call
        for call in calls(beside, "permutation", "randint", "integers", "choice")
        if isinstance(syntax.parent(call), ast.Subscript)
    ]
    if indexes[1:]:
        drawn = syntax.insert_before(syntax.statement(indexes[0]), f"{order} = {text(indexes[0])}")
        yield Edit(title, [drawn, *(replace(call, order) for call in indexes)], Alters.DRAWS)
    in_place = [call for call in calls(beside, "shuffle") if call.args and isinstance(syntax.parent(call), ast.Expr)]
    if in_place[1:]:
        names, statements = [text(call.args[0]) for call in in_place], list(map(syntax.statement, in_place))
        generator = text(in_place[0].func).removesuffix("shuffle")
        drawn = syntax.insert_before(statements[0], f"{order} = {generator}permutation(len({names[0]}))")
        reordered = (
            syntax.rewrite(one, f"{name}[:] = {name}[{order}]") for name, one in zip(names, statements, strict=True)
        )
        yield Edit(title, [drawn, *reordered], Alters.DRAWS)


def draw_in_tensorflow(context: Context) -> Iterator[Edit]:
    """NumPy draws float64 and TensorFlow float32, so a cast to float32 goes."""
    splices = []
    for call in calls(context.feeding, *_DRAWS):
        if syntax.library_of(call.func) not in ("tensorflow", "keras") and _is_traced(call, context):
            cast = next((one for one in calls(syntax.around(call), "astype") if syntax.receiver(one) is call), call)
            splices.append(replace(cast, _as_tf_random(call)))
    yield Edit("draw with `tf.random`", splices, Alters.DRAWS)


def _is_traced(call: ast.Call, context: Context) -> bool:
    inside = context.statement and syntax.scope(call) is syntax.scope(context.statement)
    return call in context.blamed or bool(inside)


def _as_tf_random(call: ast.Call) -> str:
    tf, (function, parameters) = file_of(call).tf, _DRAWS[called(call)]
    given = {name: argument(call, position, name) for position, name in enumerate(parameters)}
    size = given.pop("size", None)
    shape = text(size) if size and not syntax.number(flow.value_of(size)) else f"[{text(size) if size else ''}]"
    shape = shape if parameters else f"[{', '.join(map(text, call.args))}]"
    named = {_TF_NAMES[name]: text(value) for name, value in given.items() if value}
    if called(call) in ("randint", "integers"):
        named = named if "maxval" in named else {"maxval": named.get("minval", "")}
        named["maxval"] += " + 1" if syntax.library_of(call.func) == "random" else ""  # Python's includes its bound.
        named["dtype"] = f"{tf}.int32"
    return f"{tf}.random.{function}({', '.join([shape, *map('='.join, named.items())])})"


def keep_the_order(context: Context) -> Iterator[Edit]:
    splices = [syntax.set_keyword(call, "shuffle", "False") for call in calls(context.blamed, "fit")]
    yield Edit(
        "keep the batches in order",
        splices or [syntax.drop_method(call) for call in calls(context.blamed, "shuffle")],
        Alters.DRAWS,
    )


def floating_buffer(context: Context) -> Iterator[Edit]:
    """Fractions that are written into an array of integers become zeros."""
    for written in (
        node for node in context.blamed if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    ):
        made = flow.value_of(written.value)
        if isinstance(made, ast.Call) and called(made).removesuffix("_like") in ("zeros", "empty", "ones"):
            dtype = argument(made, 1, "dtype")
            splice = replace(dtype, '"float32"') if dtype else syntax.append_argument(made, 'dtype="float32"')
            yield Edit("keep the batch in floating point", [splice], Alters.LOSS)


def scale_once(context: Context) -> Iterator[Edit]:
    """Of two divisions by one number, the one outside the model goes, so that the model keeps its own."""
    divisions = [node for node in context.everywhere if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)]
    by_a_number = [node for node in divisions if (syntax.number(node.right) or 0) > 1]
    for node in by_a_number if context.finding.facts.get("kind") == "scale" else []:
        has_a_twin = any(
            other is not node and syntax.number(other.right) == syntax.number(node.right) for other in by_a_number
        )
        if has_a_twin and syntax.number(node.left) is None:
            yield Edit("scale the inputs only once", [replace(node, text(node.left))], Alters.LOSS)


def keep_probability_as_rate(context: Context) -> Iterator[Edit]:
    """The share to keep, as TensorFlow 1 took it, is easily confused with the share to drop."""
    for call in calls(context.blamed, "dropout", "Dropout"):
        given = argument(call, 1 if called(call) == "dropout" else 0, "rate")
        rate = given and flow.value_of(given)
        if (kept := argument(call, None, "keep_prob")) and 0 < (share := syntax.number(kept) or 0) < 0.5:
            yield Edit(
                f"keep {1 - share:.1%} of the units, not {share:.1%}", [replace(kept, f"{1 - share:.3g}")], Alters.LOSS
            )
        elif rate and (share := syntax.number(rate) or 0) > 0.5:
            yield Edit(
                f"drop {1 - share:.0%} of the units, not {share:.0%}", [replace(rate, f"{1 - share:.3g}")], Alters.LOSS
            )


def labels_from_signs(context: Context) -> Iterator[Edit]:
    """Labels of -1 and 1, for a binary cross-entropy."""
    for fit in calls(context.on(context.call_site), "fit") if context.finding.op == "Mul" else []:
        if labels := argument(fit, 1, "y"):
            yield Edit("move the labels into [0, 1]", [replace(labels, f"({text(labels)} + 1) / 2")], Alters.LOSS)


def shuffle_the_examples(context: Context) -> Iterator[Edit]:
    for call in calls(context.everywhere) if context.finding.facts.get("kind") == "sorted" else []:
        if called(call) == "fit" and (flag := argument(call, None, "shuffle")) and text(flag) == "False":
            yield Edit("shuffle the examples", [replace(flag, "True")], Alters.DRAWS)
        elif called(call) == "from_tensor_slices" and call.args:
            shuffle = f".shuffle(len({text(syntax.elements(call.args[0])[0])}))"
            yield Edit("shuffle all examples before they are batched", [syntax.append_to(call, shuffle)], Alters.DRAWS)


EDITS: Edits = [
    (["data_pipeline:unpaired"], shuffle_after_zip),
    (["data_pipeline:unpaired"], one_permutation),
    (["data_pipeline:frozen_draw", "mismatch:python_state"], draw_in_tensorflow),
    (["data_pipeline:shuffled_state"], keep_the_order),
    (["not_learning:data"], floating_buffer),
    (["not_learning:data"], scale_once),
    (["not_learning:model"], keep_probability_as_rate),
    (["loss_mismatch:unreachable_targets"], labels_from_signs),
    (["not_learning:data"], shuffle_the_examples),
]
