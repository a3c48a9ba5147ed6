"""Edits to ops and functions whose backward pass is missing or wrong."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import argument, called, calls, file_of, operand, replace, text

_ROUNDING = ("round", "rint", "floor", "ceil", "sign")
_DRAWS = ("normal", "random_normal", "uniform", "random_uniform", "sample")


def pass_the_rounding(context: Context) -> Iterator[Edit]:
    """A layer rounds on purpose, and gets a straight-through estimator. In a loss, rounding is a mistake."""
    for call in calls(context.blamed, *_ROUNDING):
        if not (value := argument(call, 0, "x")):
            continue
        through = f"{operand(value)} + {file_of(call).tf}.stop_gradient({text(call)} - {operand(value)})"
        straight = Edit(f"pass the gradient straight through `{called(call)}`", [replace(call, through)])
        smooth = Edit(
            f"compute the loss from the value before `{called(call)}`", [replace(call, text(value))], Alters.LOSS
        )
        in_a_layer = getattr(syntax.scope(call), "name", "") in ("call", "__call__") or context.finding.layer
        is_repeatable = not calls(syntax.walk(value))
        yield from (
            [straight] if in_a_layer and is_repeatable else [] if in_a_layer or called(call) == "sign" else [smooth]
        )


def drop_the_integer_cast(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "cast", "astype"):
        is_method = called(call) == "astype"
        value = syntax.receiver(call) if is_method else argument(call, 0, "x")
        dtype = argument(call, 0 if is_method else 1, "dtype")
        if value and dtype and "int" in text(dtype):
            yield Edit("keep the value in floating point", [replace(call, text(value))], Alters.LOSS)


def drop_the_stop(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "stop_gradient"):
        yield Edit("remove the `stop_gradient`", [replace(call, text(value)) for value in call.args[:1]])


def stop_at_the_sample(context: Context) -> Iterator[Edit]:
    for node in context.nearby:
        value = flow.definition(node) if isinstance(node, ast.Name) else None
        moves_with_a_draw = isinstance(value, ast.BinOp) and calls(flow.feeding([value]), *_DRAWS)
        if value and (called(value) == "sample" or (moves_with_a_draw and calls(syntax.walk(value), *_DRAWS))):
            new = f"{file_of(value).tf}.stop_gradient({text(value)})"
            yield Edit(f"hold the sample `{text(node)}` constant", [replace(value, new)])


def plain_division(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "xdivy"):
        yield Edit("divide with `divide_no_nan`", [replace(call.func, f"{file_of(call).tf}.math.divide_no_nan")])


def _functions_at(context: Context) -> list[ast.FunctionDef]:
    """Those that the blamed line calls, or lies in."""
    named = [flow.function_named(call.func) for call in calls(context.blamed)]
    holders = [outer for node in context.blamed for outer in (node, *syntax.around(node))]
    return [node for node in dict.fromkeys([*named, *holders]) if isinstance(node, ast.FunctionDef)]


def _custom_gradient(context: Context) -> tuple[ast.FunctionDef, ast.expr, ast.Tuple] | None:
    """The function, its decorator, and its result. One that was saved and loaded is blamed where it is called."""
    for function in (
        *_functions_at(context),
        *(node for node in context.everywhere if isinstance(node, ast.FunctionDef)),
    ):
        for decorator in (one for one in function.decorator_list if text(one).endswith("custom_gradient")):
            match flow.results_of(function):
                case [ast.Tuple([_, _]) as result]:
                    return function, decorator, result
    return None


def multiply_by_upstream(context: Context) -> Iterator[Edit]:
    found = _custom_gradient(context)
    if found and (backward := _backward_of(found[0], found[2])):
        upstream = flow.parameters(backward)[:1]
        parts = (part for result in flow.results_of(backward) for part in syntax.elements(result))
        lacking = [part for part in parts if text(part) != "None" and not _uses(part, upstream)]
        splices = [replace(part, _times(name, part)) for part in lacking for name in upstream]
        yield Edit("multiply by the upstream gradient", splices)


def _times(factor: str, node: ast.expr) -> str:
    match node:
        case ast.BinOp(one, ast.Div(), bottom) if syntax.number(one) == 1:
            return f"{factor} / {operand(bottom)}"
        case ast.BinOp(_, ast.Mult() | ast.Div() | ast.Pow(), _):
            return f"{factor} * {text(node)}"
    return f"{factor} * {operand(node)}"


def _uses(node: ast.expr, names: list[str]) -> bool:
    return any(isinstance(one, ast.Name) and one.id in names for one in flow.feeding([node]))


def _backward_of(function: ast.FunctionDef, result: ast.Tuple) -> ast.FunctionDef | ast.Lambda | None:
    given = result.elts[1]
    inner = (node for node in function.body if isinstance(node, ast.FunctionDef) and node.name == text(given))
    return given if isinstance(given, ast.Lambda) else next(inner, None)


def use_autodiff(context: Context) -> Iterator[Edit]:
    if found := _custom_gradient(context):
        function, decorator, result = found
        backward = _backward_of(function, result)
        splices = [syntax.remove_decorator(decorator), replace(result, text(result.elts[0]))]
        splices += [syntax.remove(backward)] if isinstance(backward, ast.FunctionDef) else []
        catch = "If the custom gradient was written for speed or stability, correct its formula instead."
        yield Edit(f"let TensorFlow differentiate `{function.name}`", splices, catch=catch)


def leave_uncompiled(context: Context) -> Iterator[Edit]:
    for function in _functions_at(context):
        if decorator := syntax.tf_function_of(function):
            yield Edit(
                f"run `{function.name}` without `tf.function`",
                [syntax.remove_decorator(decorator)],
                Alters.LATER_LOSSES,
                "It runs slower.",
            )


def leave_out_xla(context: Context) -> Iterator[Edit]:
    for call in calls(context.everywhere):
        if (flag := argument(call, None, "jit_compile")) and text(flag) == "True":
            yield Edit("run this function without XLA", [replace(flag, "False")])


def without_recomputing(context: Context) -> Iterator[Edit]:
    title, catch = "keep the activations in place of computing them again", "It takes more memory."
    for function in _functions_at(context):
        found = [one for one in function.decorator_list if text(one).endswith("recompute_grad")]
        yield Edit(title, list(map(syntax.remove_decorator, found)), catch=catch)
    for call in calls(context.feeding, "recompute_grad"):
        yield Edit(title, [replace(call, text(function)) for function in call.args[:1]], catch=catch)


EDITS: Edits = [
    (["none_gradient:no_op_gradient", "zero_gradient:flat_op", "wrong_gradient:lost_term"], pass_the_rounding),
    (["none_gradient:integer_dtype", "not_learning:data", "zero_gradient:constant_input"], drop_the_integer_cast),
    (["none_gradient:stop_gradient"], drop_the_stop),
    (["zero_gradient:undetached_sample"], stop_at_the_sample),
    (["wrong_gradient:op_gradient"], plain_division),
    (["wrong_gradient:custom_upstream", "wrong_gradient:custom_gradient"], multiply_by_upstream),
    (
        ["wrong_gradient:custom_upstream", "wrong_gradient:custom_gradient", "backward_error:custom_gradient"],
        use_autodiff,
    ),
    (["none_gradient:function_boundary"], leave_uncompiled),
    (
        [
            "backward_error:op_gradient",
            "backward_error:call",
            "backward_error:unknown",
            "mismatch:compiler",
            "mismatch:kernel",
        ],
        leave_out_xla,
    ),
    (["wrong_gradient:recomputed_draws"], without_recomputing),
]
