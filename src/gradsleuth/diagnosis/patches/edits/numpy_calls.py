"""Edits that keep a value in TensorFlow, where it left for NumPy or Python."""

import ast
import re
from collections.abc import Iterable, Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import Splice, called, calls, file_of, operand, replace, text

_SAME_NAME = "abs cos exp maximum minimum reshape sign sin sqrt square squeeze stack tan tanh transpose where"
_IN_MATH = "acos acosh asin asinh atan atan2 atanh cosh cumsum erf expm1 lgamma log log1p pow sinh"
_TWINS = {
    **{name: name for name in (*_SAME_NAME.split(), "matmul", "expand_dims", "einsum")},
    **{name: f"math.{name}" for name in _IN_MATH.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: f"reduce_{name}" for name in ("sum", "mean", "max", "min", "prod")},
    "std": "math.reduce_std",
    "var": "math.reduce_variance",
    "norm": "norm",
    "power": "pow",
    "fabs": "abs",
    "absolute": "abs",
    "clip": "clip_by_value",
    "concatenate": "concat",
    "dot": "matmul",
    "inv": "linalg.inv",
    "det": "linalg.det",
    "trace": "linalg.trace",
    **{name: f"experimental.numpy.{name}" for name in ("diff", "outer", "hypot", "log2", "log10", "average")},
}
_REDUCTIONS = ("sum", "mean", "max", "min", "prod", "std", "var")
_CALL_NUMPY = ("numpy_function", "py_func")
_LIBRARIES = ("numpy", "math")
_WRAPPERS = ("array", "asarray", "float32", "float64", "constant", "convert_to_tensor", "Variable")


def _twin(function: ast.expr) -> str | None:
    name = _TWINS.get(text(function).rpartition(".")[2]) if syntax.library_of(function) in _LIBRARIES else None
    return name and f"{file_of(function).tf}.{name}"


def in_tensorflow(node: ast.AST) -> str:
    """Its text, with TensorFlow's twin in place of each call that takes a value out."""
    inner = ast.iter_child_nodes(node) if not isinstance(node, ast.JoinedStr) else ()
    changes = list(_changes(inner))
    return (_converted(node) if isinstance(node, ast.Call) else None) or syntax.text_with(node, changes)


def _changes(nodes: Iterable[ast.AST]) -> Iterator[Splice]:
    for node in nodes:
        if not isinstance(node, ast.expr):
            yield from _changes(ast.iter_child_nodes(node))
        elif calls(syntax.walk(node)) and (new := in_tensorflow(node)) != text(node):
            yield replace(node, new)


def _converted(call: ast.Call) -> str | None:
    name, owner, tf = called(call), syntax.receiver(call), file_of(call).tf
    if not any(map(flow.names_read, (call.func, *call.args))):
        return None  # A constant, such as `math.log(2 * math.pi)`.
    given = [*map(in_tensorflow, call.args), *(f"{one.arg}={in_tensorflow(one.value)}" for one in call.keywords)]
    if twin := _twin(call.func):
        return f"{twin}({', '.join(given)})"
    if name in _CALL_NUMPY and len(call.args) > 1:
        return _called_directly(call.args[0], syntax.elements(call.args[1]))
    if owner and not syntax.library_of(owner):
        if name in ("numpy", "item", "tolist") and not given:
            return in_tensorflow(owner)
        if name in ("predict", "predict_on_batch") and call.args:
            return f"{in_tensorflow(owner)}({given[0]})"
        if name == "astype":
            return f"{tf}.cast({', '.join([in_tensorflow(owner), *given[:1]])})"
        if name in _REDUCTIONS:
            return f"{tf}.{_TWINS[name]}({', '.join([in_tensorflow(owner), *given])})"
    elif call.args and (name == "float" or (name in _WRAPPERS and syntax.library_of(call.func))):
        is_a_list = isinstance(flow.value_of(call.args[0]), ast.List | ast.ListComp)
        return f"{tf}.stack({given[0]})" if is_a_list else given[0]
    return None


def _called_directly(function: ast.expr, inputs: list[ast.expr]) -> str:
    if not isinstance(function, ast.Lambda):
        return f"{_twin(function) or text(function)}({', '.join(map(in_tensorflow, inputs))})"
    given = dict(zip(flow.parameters(function), map(operand, inputs), strict=False))
    return re.sub(r"(?<![\w.])\w+", lambda word: given.get(word[0], word[0]), in_tensorflow(function.body))


def lines_in_tensorflow(node: ast.stmt) -> str:
    return syntax.lines_of(node).replace(text(node), in_tensorflow(node))


def keep_a_tensor(context: Context) -> Iterator[Edit]:
    """On the blamed line, and on those after it that work on its result."""
    if not (blamed := context.statement):
        return
    beside = syntax.block_of(blamed)
    later = [node for node in beside[beside.index(blamed) + 1 :] if isinstance(node, ast.Assign | ast.Return)]
    following = flow.following_from(flow.names_set(blamed), later)
    names = flow.names_set(blamed).union(*map(flow.names_set, following))
    returns = [node for node in later if isinstance(node, ast.Return) and flow.names_read(node) & names]
    wrapped = (flow.function_named(call.args[0]) for call in calls(context.blamed, *_CALL_NUMPY) if call.args)
    functions = [function for function in wrapped if isinstance(function, ast.FunctionDef)]
    for statements in ([blamed, *following, *returns, *functions], [blamed, *functions]):
        yield Edit("keep the value in TensorFlow", list(_changes(statements)))


EDITS: Edits = [(["none_gradient:numpy", "wrong_gradient:numpy"], keep_a_tensor)]
