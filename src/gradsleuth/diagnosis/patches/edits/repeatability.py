"""Edits that make identical runs give the same gradients."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits import backward
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import Splice, argument, called, calls, file_of, replace, text

_SEEDING = ("set_seed", "set_random_seed", "seed")
_DRAWING = ("tensorflow", "keras", "tf_keras", "numpy", "random")
_REFUSED = "On a GPU, TensorFlow then refuses this op, so place it on the CPU there."
_GENERATORS = ("default_rng", "RandomState", "Random")


def _after_the_imports(context: Context) -> ast.stmt | None:
    """The last import above the first statement that may draw."""
    entry = context.files.get(context.script.entry)
    last = None
    for node in entry.tree.body if entry else []:
        inner = node.body[0] if isinstance(node, ast.Try) else node
        if isinstance(inner, ast.Import | ast.ImportFrom):
            last = node
        elif (
            last
            and isinstance(node, ast.Assign)
            and any(syntax.library_of(call.func) in _DRAWING for call in calls(syntax.walk(node)))
        ):
            break
    return last


def seed_everything(context: Context) -> Iterator[Edit]:
    if not (place := _after_the_imports(context)):
        return
    file = file_of(place)
    seedings = [call for call in calls(syntax.walk(file.tree), *_SEEDING) if syntax.library_of(call.func) and call.args]
    seed = next((text(call.args[0]) for call in seedings if syntax.number(call.args[0]) is not None), "0")
    bare = [call for call in calls(context.everywhere, *_GENERATORS) if not call.args and not call.keywords]
    own = [syntax.append_argument(call, seed) for call in bare]
    if bare and any(call in context.feeding for call in bare):
        yield Edit("seed this generator", own, Alters.DRAWS)
    is_v1 = context.seen and context.seen.executed == "session"
    v1 = file.tf if ".compat.v1" in file.imports.get(file.tf, "") else f"{file.tf}.compat.v1"
    plain = [
        f"{file.name_of('random')}.seed({seed})",
        f"{file.name_of('numpy')}.random.seed({seed})",
        f"{v1}.set_random_seed({seed})",
    ]
    if is_v1:  # A graph's seed is set once eager execution is off.
        switches = calls(
            syntax.walk(file.tree), "disable_eager_execution", "disable_v2_behavior", "reset_default_graph"
        )
        place = max([place, *map(syntax.statement, switches)], key=lambda node: node.lineno)
        choices = [plain[-1:], plain] if context.finding.facts.get("generator") == "TensorFlow" else [plain]
    else:
        choices = [[f"{file.keras}.utils.set_random_seed({seed})"], plain]
    for lines in choices:
        yield Edit("seed the random numbers", [syntax.insert_after(place, "\n".join(lines)), *own], Alters.DRAWS)


def sort_the_set(context: Context) -> Iterator[Edit]:
    """Where the set is made. If it is also used as a set, then where its order is taken."""
    sets = [node for node in context.nearby if isinstance(node, ast.expr) and _is_a_set(node)]
    made = [node for node in sets if not isinstance(node, ast.Name | ast.Attribute)]
    ordered = [node for node in sets if _is_iterated(node)]
    for nodes in (ordered, made):
        outermost = [node for node in nodes if not any(outer in nodes for outer in syntax.around(node))]
        yield Edit("sort the set", list(map(_sorted, outermost)), Alters.DRAWS)


def _is_a_set(node: ast.expr) -> bool:
    value = flow.value_of(node)
    if isinstance(value, ast.BinOp):
        return _is_a_set(value.left) if value.left is not node else False
    return isinstance(value, ast.Set | ast.SetComp) or called(value) in ("set", "frozenset")


def _is_iterated(node: ast.expr) -> bool:
    outer = syntax.parent(node)
    return getattr(outer, "iter", None) is node or called(outer) in ("list", "tuple", "enumerate", "zip", "array")


def _sorted(node: ast.expr) -> Splice:
    outer = syntax.parent(node)
    return (
        replace(outer.func, "sorted")
        if isinstance(outer, ast.Call) and called(outer) == "list"
        else replace(node, f"sorted({text(node)})")
    )


def map_in_order(context: Context) -> Iterator[Edit]:
    stages = calls(context.nearby, "map", "interleave")
    unordered = [flag for call in stages if (flag := argument(call, None, "deterministic")) and text(flag) == "False"]
    yield Edit("keep the elements in order", [replace(flag, "True") for flag in unordered], Alters.DRAWS)
    parallel = [(call, count) for call in stages if (count := argument(call, None, "num_parallel_calls"))]
    yield Edit(
        "run this stage on one element at a time", [syntax.remove_argument(*one) for one in parallel], Alters.DRAWS
    )


def op_determinism(context: Context) -> Iterator[Edit]:
    if place := _after_the_imports(context):
        line = f"{file_of(place).tf}.config.experimental.enable_op_determinism()"
        alters = Alters.GRADIENT if context.finding.cause == "kernel" else Alters.DRAWS
        catch = _REFUSED if context.finding.facts.get("refused_on_a_gpu") else "Some ops get slower."
        if context.finding.facts.get("determinism_cures", True):
            yield Edit("turn on op determinism", [syntax.insert_after(place, line)], alters, catch)


def constant_seed(context: Context) -> Iterator[Edit]:
    """In place of one from the clock or the process."""
    seeds = [call.args[0] for call in calls(context.blamed, *_SEEDING, *_GENERATORS) if call.args]
    yield Edit("use a constant seed", [replace(seed, "0") for seed in seeds], Alters.DRAWS)


def draw_without_xla(context: Context) -> Iterator[Edit]:
    """XLA ignores the seeds of stateful random ops."""
    return (edit._replace(alters=Alters.DRAWS) for edit in backward.leave_out_xla(context))


EDITS: Edits = [
    (["run_to_run:unseeded"], seed_everything),
    (["run_to_run:hash_order"], sort_the_set),
    (["run_to_run:input_pipeline"], map_in_order),
    (["run_to_run:kernel", "run_to_run:input_pipeline"], op_determinism),
    (["run_to_run:python_value"], constant_seed),
    (["run_to_run:unseeded"], draw_without_xla),
]
