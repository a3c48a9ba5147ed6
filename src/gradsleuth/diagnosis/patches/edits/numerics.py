"""Edits that keep an op finite: stable forms first, and then guards."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import Splice, argument, called, calls, file_of, operand, replace, text

_TINY = "1e-12"  # Its root is within the rounding of most losses, and float32 can still square its inverse.
_HALF_TINY = "1e-4"
_MARGIN = "1e-6"  # Float32 keeps this much beside 1.
_LARGEST_EXPONENT = "30.0"
_FINITE_MASK = "-1e9"
_JITTERS = (1e-4, 1e-2)
_SMALL = 1e-5  # A constant below this is an epsilon.
_POLICIES = {"mixed_float16": "mixed_bfloat16", "float16": "mixed_float16", "bfloat16": "mixed_bfloat16"}


def _is_infinite(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("float"), [ast.Constant(str(word))]):
            return word.lower() in ("-inf", "-infinity")
        case ast.UnaryOp(ast.USub(), value):
            return text(value).lower().replace("'", '"').endswith((".inf", 'float("inf")'))
    return False


def finite_mask(context: Context) -> Iterator[Edit]:
    constant = "-1e4" if context.finding.facts.get("dtype") == "float16" else _FINITE_MASK
    infinite = [node for node in context.feeding if isinstance(node, ast.expr) and _is_infinite(node)]
    yield Edit("mask with a large finite number", [replace(node, constant) for node in infinite])


def fused_logarithms(context: Context) -> Iterator[Edit]:
    """The logarithm of a softmax or a sigmoid, taken from their input."""
    splices: list[Splice] = []
    for call in calls(context.blamed, "log"):
        given = argument(call, 0, "x")
        value = flow.value_of(given) if given else None
        complement = syntax.complement_of(value)
        squashing = flow.value_of(complement) if complement else value
        if not isinstance(squashing, ast.Call) or not (logits := argument(squashing, 0, "x", "logits")):
            continue
        tf, name = file_of(call).tf, text(logits)
        if calls(syntax.walk(logits)) and squashing not in syntax.walk(call):  # It must not be computed twice.
            name = file_of(call).unused_name("logits")
            named = [syntax.insert_before(syntax.statement(logits), f"{name} = {text(logits)}"), replace(logits, name)]
        else:
            named = []
        if called(squashing) == "softmax" and not complement:
            others = _other_arguments(squashing)
            splices += [*named, replace(call, f"{tf}.nn.log_softmax({name}{others})")]
        elif called(squashing) == "sigmoid":
            signed = f"-{name if named else operand(logits)}" if complement else name
            splices += [*named, replace(call, f"{tf}.math.log_sigmoid({signed})")]
    yield Edit("take the logarithm from the logits", splices)


def fused_exponentials(context: Context) -> Iterator[Edit]:
    related = [node for site in context.finding.related for node in context.on(site)]
    for node in [*context.blamed, *related, *context.nearby]:
        if isinstance(node, ast.expr) and (fused := _fused(node)):
            yield Edit(
                f"compute it with `tf.{fused[0]}`", [replace(node, f"{file_of(node).tf}.{fused[0]}({fused[1]})")]
            )


def _fused(node: ast.expr) -> tuple[str, str] | None:
    """A function that computes the same without overflow, and its arguments."""
    match node:
        case ast.Call(args=[given]) if called(node) == "log":
            if exponent := _in_one_plus_exp(given):
                return "nn.softplus", text(exponent)
            if summed := _in_sum_of_exp(given):
                return "reduce_logsumexp", text(summed[0]) + _other_arguments(summed[1])
        case ast.BinOp(top, ast.Div(), bottom):
            if syntax.number(top) == 1 and (exponent := _in_one_plus_exp(bottom)):
                is_negated = isinstance(exponent, ast.UnaryOp) and isinstance(exponent.op, ast.USub)
                return "sigmoid", text(exponent)[1:] if is_negated else f"-{operand(exponent)}"
            summed, exponent = _in_sum_of_exp(bottom), _in_exp(top)
            if summed and exponent and text(exponent) == text(summed[0]):
                axis = argument(summed[1], 1, "axis")
                return "nn.softmax", text(exponent) + (f", axis={text(axis)}" if axis else "")
    return None


def _in_exp(node: ast.expr) -> ast.expr | None:
    value = flow.value_of(node)
    return argument(value, 0, "x") if isinstance(value, ast.Call) and called(value) == "exp" else None


def _in_one_plus_exp(node: ast.expr) -> ast.expr | None:
    match flow.value_of(node):
        case ast.BinOp(left, ast.Add(), right) if 1 in (syntax.number(left), syntax.number(right)):
            return _in_exp(left) or _in_exp(right)
    return None


def _in_sum_of_exp(node: ast.expr) -> tuple[ast.expr, ast.Call] | None:
    match flow.value_of(node):
        case ast.Call(args=[summed, *_]) as call if called(call) in ("reduce_sum", "sum") and (
            inner := _in_exp(summed)
        ):
            return inner, call
    return None


def square(context: Context) -> Iterator[Edit]:
    powers = [node for node in context.blamed if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)]
    for node in powers if context.finding.op == "Pow" else []:
        if syntax.number(node.right) == 2:
            yield Edit("square with `tf.square`", [replace(node, f"{file_of(node).tf}.square({text(node.left)})")])


def _operands(context: Context) -> list[ast.expr]:
    """The inputs of the blamed op that have an edge. Of the expressions on the line, any may be that op."""
    op = context.finding.op or ""
    found: list[ast.expr] = []
    for node in context.blamed:
        match node:
            case ast.BinOp(_, ast.Div(), bottom) if op == "RealDiv" and syntax.number(bottom) is None:
                found.append(bottom)
            case ast.BinOp(base, ast.Pow(), power) if (
                op == "Pow" and not float(syntax.number(power) or 0.5).is_integer()
            ):
                found.append(base)
            case ast.Call(args=[first, *_]) if called(node) == op.lower():
                found.append(first)
            case ast.Call(args=[_, bottom]) if op == "RealDiv" and called(node) in ("divide", "truediv"):
                found.append(bottom)
    return [node for node in found if not any(outer in found for outer in syntax.around(node))]


def safe_branch(context: Context) -> Iterator[Edit]:
    """The input is made safe wherever `where` will not choose the result."""
    operands = _operands(context)
    for call in calls(context.everywhere, "where") if operands else []:
        if len(call.args) != 3:
            continue
        test, *branches = call.args
        for chosen in (index for index, branch in enumerate(branches) if operands[0] in flow.feeding([branch])):
            tf, splices = file_of(call).tf, []
            for node in operands:
                harmless = (
                    f"{tf}.zeros_like" if context.finding.op in ("Exp", "Acos", "Asin", "Atanh") else f"{tf}.ones_like"
                )
                sides = [text(node), f"{harmless}({text(node)})"]
                splices.append(replace(node, f"{tf}.where({text(test)}, {sides[chosen]}, {sides[1 - chosen]})"))
            yield Edit("make the input safe where the result is not used", splices)


def guard_that_survives_regrouping(context: Context) -> Iterator[Edit]:
    splices = []
    for node in context.blamed:
        match node:
            case ast.BinOp(ast.BinOp() as value, ast.Add(), epsilon) if (
                0 < (syntax.number(flow.value_of(epsilon)) or 1) < _SMALL
            ):
                splices.append(replace(node, f"{file_of(node).tf}.maximum({text(value)}, {text(epsilon)})"))
    yield Edit("write the guard with `tf.maximum`", splices)


def guard_at_the_edge(context: Context) -> Iterator[Edit]:
    """Only for an input that just reaches the edge. A clamp would hide one that lies well outside."""
    finding, splices = context.finding, []
    tiny = _HALF_TINY if finding.facts.get("dtype") == "float16" else _TINY
    if not _is_at_the_edge(finding.op, finding.facts.get("inputs", [])):
        return
    for node in _operands(context):
        tf = file_of(node).tf
        if finding.op in ("Acos", "Asin", "Atanh"):
            splices.append(replace(node, f"{tf}.clip_by_value({text(node)}, -1 + {_MARGIN}, 1 - {_MARGIN})"))
        elif finding.op in ("Log", "Sqrt", "Rsqrt", "Pow"):
            splices.append(replace(node, f"{tf}.maximum({text(node)}, {tiny})"))
        elif finding.op == "Log1p" and finding.cause != "in_the_data":
            splices.append(replace(node, f"{tf}.maximum({text(node)}, -1 + {_MARGIN})"))
        elif finding.op == "RealDiv" and isinstance(division := syntax.parent(node), ast.BinOp):
            splices.append(replace(division, f"{tf}.math.divide_no_nan({text(division.left)}, {text(node)})"))
    if splices:
        yield Edit(f"keep the input of {finding.op} inside its domain", splices)
    for call in calls(context.blamed, "norm", "reduce_std") if finding.op == "Sqrt" else []:
        if call.args and not argument(call, 1 if called(call) == "norm" else None, "ord"):
            tf, others = file_of(call).tf, _other_arguments(call)
            inner = (
                f"math.reduce_variance({text(call.args[0])}"
                if called(call) != "norm"
                else f"reduce_sum({tf}.square({text(call.args[0])})"
            )
            new = f"{tf}.sqrt({tf}.maximum({tf}.{inner}{others}), {tiny}))"
            yield Edit(f"keep the root in `{called(call)}` above zero", [replace(call, new)])


def _is_at_the_edge(op: str | None, inputs: list[str]) -> bool:
    """`inputs` are those of the op that gave the bad value, each as a number or a range."""
    numbers = [float(part) for one in inputs[:1] for part in one.split(" to ") if part != "?"]
    if op in ("Acos", "Asin", "Atanh"):
        return all(abs(one) <= 1 + _SMALL for one in numbers)
    return op not in ("Log", "Sqrt", "Rsqrt", "Pow") or min(numbers, default=0) >= -_SMALL


def bounded_exponent(context: Context) -> Iterator[Edit]:
    """Only for a risk. An exponent that has overflowed in the first steps has a cause of its own."""
    splices = [
        replace(node, f"{file_of(node).tf}.minimum({text(node)}, {_LARGEST_EXPONENT})")
        for node in (_operands(context) if context.finding.op == "Exp" else [])
    ]
    yield Edit("bound the exponent", splices)


def more_jitter(context: Context) -> Iterator[Edit]:
    factors = [
        side
        for node in context.feeding
        if isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mult)
        and "eye" in (called(node.left), called(node.right))
        for side in (flow.value_of(node.left), flow.value_of(node.right))
        if syntax.number(side) is not None
    ]
    for jitter in _JITTERS:
        title = f"add {jitter:.0e} to the diagonal".replace("e-0", "e-")
        amount = f"{jitter:.0e}".replace("e-0", "e-")
        if factors and jitter > (syntax.number(factors[0]) or 0):
            yield Edit(title, [replace(factors[0], amount)], Alters.LOSS)
        for matrix in (call.args[0] for call in calls(context.blamed, "cholesky") if call.args and not factors):
            tf, name = file_of(matrix).tf, operand(matrix)
            new = f"{text(matrix)} + {amount} * {tf}.eye({tf}.shape({text(matrix)})[-1], dtype={name}.dtype)"
            yield Edit(title, [replace(matrix, new)], Alters.LOSS)


def epsilon_for_float16(context: Context) -> Iterator[Edit]:
    if context.finding.facts.get("dtype") == "float16":
        tiny = (
            node
            for node in context.feeding
            if isinstance(node, ast.Constant) and 0 < (syntax.number(node) or 1) < _SMALL
        )
        yield Edit(
            "use an epsilon that float16 can hold", [replace(node, _HALF_TINY) for node in tiny], Alters.PRECISION
        )


def wider_policy(context: Context) -> Iterator[Edit]:
    if context.finding.facts.get("dtype", "float16") not in ("float16", "bfloat16"):
        return
    for call in calls(context.everywhere, "set_global_policy", "set_dtype_policy"):
        for name in (node for node in flow.feeding(call.args) if isinstance(node, ast.Constant)):
            if wider := _POLICIES.get(syntax.string(name)):
                # Variables of another dtype start from other draws.
                alters = Alters.PRECISION if syntax.string(name).startswith("mixed") else Alters.DRAWS
                yield Edit(f"use the policy `{wider}`", [syntax.requote(name, wider)], alters)


_AT_AN_OP = ["non_finite:domain", "non_finite:infinite_slope", "non_finite:in_the_data", "nan_risk"]


def softplus_of_any_sign(context: Context) -> Iterator[Edit]:
    """`max(z, 0) + log(1 + exp(-abs(z)))` is smooth, but its parts have a kink at 0."""
    for log in calls(context.blamed, "log", "log1p"):
        total, sizes = syntax.parent(log), calls(syntax.walk(log), "abs")
        if (
            isinstance(total, ast.BinOp)
            and isinstance(total.op, ast.Add)
            and total.right is log
            and sizes
            and sizes[0].args
        ):
            z = text(sizes[0].args[0])
            for kink in (
                call for call in calls(syntax.walk(total.left), "maximum", "relu") if z in map(text, call.args)
            ):
                smooth = syntax.text_with(total.left, [replace(kink, f"{file_of(log).tf}.nn.softplus({z})")])
                yield Edit("compute it with `tf.nn.softplus`", [replace(total, smooth)])


def sum_of_logarithms(context: Context) -> Iterator[Edit]:
    for product in (call for call in calls(context.blamed, "reduce_prod") if call.args):
        for log in (call for call in calls(context.nearby, "log") if product in flow.feeding(call.args)):
            tf = file_of(log).tf
            summed = f"{tf}.reduce_sum({tf}.math.log({text(product.args[0])}){_other_arguments(product)})"
            yield Edit("sum logarithms in place of the product", [replace(log, summed)], Alters.LOSS)


def _other_arguments(call: ast.Call) -> str:
    return "".join(f", {text(one)}" for one in (*call.args[1:], *call.keywords))


EDITS: Edits = [
    (["non_finite:domain", "non_finite:masked_branch", "non_finite:input"], finite_mask),
    (_AT_AN_OP, fused_logarithms),
    ([*_AT_AN_OP, "non_finite:overflow"], fused_exponentials),
    (_AT_AN_OP, square),
    (["non_finite:masked_branch"], safe_branch),
    (["non_finite:compiler", "mismatch:compiler"], guard_that_survives_regrouping),
    (["non_finite:update", *_AT_AN_OP], epsilon_for_float16),
    ([*_AT_AN_OP, "non_finite:masked_branch"], guard_at_the_edge),
    (["nan_risk"], bounded_exponent),
    (["non_finite:not_positive_definite"], more_jitter),
    (
        ["non_finite:overflow", "non_finite:update", "zero_gradient:underflow", "misapplied_gradient:rounded_away"],
        wider_policy,
    ),
    (["wrong_gradient:singular_point"], softplus_of_any_sign),
    (["zero_gradient:underflow"], sum_of_logarithms),
]
