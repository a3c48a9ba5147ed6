"""Edits that get each weight trained, and keep what it has learned."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits import backward
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import calls, file_of, replace, text

_LISTS = ("trainable_variables", "trainable_weights")


def keras_variables(context: Context) -> Iterator[Edit]:
    """A Keras 3 layer does not track a `tf.Variable`."""
    sites = [context.finding.site, *context.finding.related]
    made = calls((node for site in sites for node in context.on(site)), "Variable")
    splices = [replace(call.func, f"{file_of(call).keras}.Variable") for call in made]
    yield Edit("make the weights with `keras.Variable`", splices)


def list_the_held_weights(context: Context) -> Iterator[Edit]:
    """A `tf.Module` does not list the weights of the Keras 3 layers that it holds."""
    held = [
        node.attr
        for site in (context.finding.site, *context.finding.related)
        for node in context.on(site)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    lists = [node for node in context.everywhere if isinstance(node, ast.Attribute) and node.attr in _LISTS]
    asked = [node for node in lists if node in flow.feeding(filter(None, [context.sources]))]
    splices = [
        replace(
            node,
            "["
            + ", ".join(
                [f"*{text(node)}", *(f"*{text(node.value)}.{name}.{node.attr}" for name in dict.fromkeys(held))]
            )
            + "]",
        )
        for node in lists
        if held and asked and text(node) == text(asked[0])
    ]
    yield Edit("list the weights of the layers that it holds", splices)


def make_the_holder_a_layer(context: Context) -> Iterator[Edit]:
    """Keras does not look inside a plain object."""
    match list(syntax.around(context.statement)) if context.statement else []:
        case [ast.FunctionDef("__init__") as constructor, ast.ClassDef(name, []) as holder, *_]:
            derived = syntax.derive(holder, f"{file_of(holder).keras}.layers.Layer")
            yield Edit(
                f"make `{name}` a Keras layer",
                [derived, syntax.insert_before(constructor.body[0], "super().__init__()")],
            )


def list_at_each_step(context: Context) -> Iterator[Edit]:
    blamed, call = context.statement, context.gradient_call
    if call and isinstance(blamed, ast.Assign) and file_of(blamed) is file_of(call):
        yield Edit(
            "list the weights after the model has run", [syntax.insert_before(syntax.statement(call), text(blamed))]
        )


def make_once(context: Context) -> Iterator[Edit]:
    """Moves the optimizer's or the layer's statement out of the loops, or the function, that run it again."""
    if not (blamed := context.statement):
        return
    repeating = [node for node in syntax.around(blamed) if isinstance(node, ast.For | ast.While | ast.FunctionDef)]
    for outer in reversed([node for node in repeating if not isinstance(syntax.parent(node), ast.ClassDef)]):
        set_inside = flow.names_set(outer) - flow.names_set(blamed)
        if isinstance(outer, ast.FunctionDef):
            set_inside |= set(flow.parameters(outer))
        names = [node for node in syntax.walk(blamed) if isinstance(node, ast.Name) and node.id in set_inside]
        values = [flow.value_of(name) for name in names]
        if all(isinstance(value, ast.Constant) for value in values):  # Otherwise it differs from turn to turn.
            moved = syntax.text_with(
                blamed, [replace(name, text(value)) for name, value in zip(names, values, strict=True)]
            )
            spacing = 2 if isinstance(outer, ast.FunctionDef) and not outer.col_offset else 0
            yield Edit("run this line only once", [syntax.insert_before(outer, moved, spacing), syntax.remove(blamed)])


def unfreeze_for_its_own_step(context: Context) -> Iterator[Edit]:
    match context.statement:
        case ast.Assign([ast.Attribute(model, "trainable")]):
            own = [
                syntax.statement(call)
                for call in calls(context.everywhere, "train_on_batch", "fit")
                if text(call.func).rpartition(".")[0] == text(model)
            ]
            before = [syntax.insert_before(step, f"{text(model)}.trainable = True") for step in own]
            after = [syntax.insert_after(step, f"{text(model)}.trainable = False") for step in own]
            yield Edit(f"unfreeze `{text(model)}` for its own steps", before + after)


def compile_again(context: Context) -> Iterator[Edit]:
    blamed = context.statement
    compiles = [syntax.statement(call) for call in calls(context.everywhere, "compile")]
    fits = [syntax.statement(call) for call in calls(context.on(context.call_site), "fit")]
    if blamed and fits and (earlier := [node for node in compiles if node.lineno < blamed.lineno]):
        again = syntax.lines_of(max(earlier, key=lambda node: node.lineno))
        yield Edit("compile the model again", [syntax.insert_before(fits[0], again)])


def compute_where_it_is_used(context: Context) -> Iterator[Edit]:
    match context.statement:
        case ast.Assign([ast.Name() | ast.Attribute() as name], value) as blamed:
            nodes = (node for node in syntax.walk(file_of(blamed).tree) if isinstance(node, ast.Name | ast.Attribute))
            uses = [node for node in nodes if isinstance(node.ctx, ast.Load) and text(node) == text(name)]
            splices = [syntax.remove(blamed), *(replace(use, text(value)) for use in uses)]
            yield Edit(f"compute `{text(name)}` where it is used", splices)


def keep_the_session(context: Context) -> Iterator[Edit]:
    """Keras trains in a session of its own."""
    if not (blamed := context.statement):
        return
    if not calls(context.everywhere, "fit", "restore", "load_model", "load_weights"):
        yield from make_once(context)
    splices = [syntax.remove(blamed)]
    opened = [call for call in calls(context.feeding, "Session") if isinstance(syntax.parent(call), ast.Assign)]
    if opened and calls(context.everywhere, "fit", "load_model", "load_weights"):
        keras = file_of(blamed).keras
        splices.append(replace(opened[0], f'getattr({keras}, "src", {keras}).backend.get_session()'))
    yield Edit("keep the weights that the session holds", splices, Alters.LOSS)


def python_state_in_a_variable(context: Context) -> Iterator[Edit]:
    """A number that a `tf.function` counts up in Python."""
    for counting in (node for node in context.everywhere if isinstance(node, ast.AugAssign)):
        function, name = syntax.scope(counting), text(counting.target)
        starts = [value for node, value in flow.assignments(counting.target) if node is not counting]
        is_compiled = syntax.tf_function_of(function)
        is_read = any(isinstance(node, ast.Attribute) and text(node) == name for node in context.nearby)
        if (
            is_compiled
            and is_read
            and isinstance(counting.op, ast.Add)
            and len(starts) == 1
            and (start := syntax.number(starts[0])) is not None
        ):
            made = replace(starts[0], f"{file_of(counting).tf}.Variable({float(start)}, trainable=False)")
            counted = syntax.rewrite(counting, f"{name}.assign_add({text(counting.value)})")
            yield Edit(f"keep `{name}` in a variable", [made, counted], Alters.LATER_LOSSES)


def python_state_as_an_argument(context: Context) -> Iterator[Edit]:
    """A global that a `tf.function` reads, and that the script sets again later."""
    holders = syntax.around(context.statement) if context.statement else ()
    function = next((node for node in holders if syntax.tf_function_of(node)), None)
    if not isinstance(function, ast.FunctionDef) or isinstance(syntax.parent(function), ast.ClassDef):
        return
    read = (
        node for node in syntax.walk(function) if isinstance(node, ast.Name) and node.id not in flow.names_set(function)
    )
    names = list(
        dict.fromkeys(name.id for name in read if len(flow.assignments(name)) > 1 and not flow.is_a_variable(name))
    )
    uses, tf = calls(syntax.walk(file_of(function).tree), function.name), file_of(function).tf
    if names and not function.args.defaults and not any(use.keywords for use in uses):
        passed = [
            syntax.append_argument(use, ", ".join(f"{tf}.convert_to_tensor({name})" for name in names)) for use in uses
        ]
        yield Edit(
            f"pass `{', '.join(names)}` as an argument",
            [syntax.append_parameters(function, names), *passed],
            Alters.LATER_LOSSES,
        )


EDITS: Edits = [
    (["untrained_variable:unlisted"], keras_variables),
    (["untrained_variable:unlisted"], make_the_holder_a_layer),
    (["untrained_variable:unlisted"], list_the_held_weights),
    (["untrained_variable:stale_list"], list_at_each_step),
    (["optimizer_reset", "untrained_variable:made_anew"], make_once),
    (["untrained_variable:frozen"], unfreeze_for_its_own_step),
    (["untrained_variable:not_recompiled"], compile_again),
    (["untrained_variable:stale_copy"], compute_where_it_is_used),
    (["weights_reset"], keep_the_session),
    (["mismatch:python_state"], python_state_in_a_variable),
    (["mismatch:python_state"], python_state_as_an_argument),
    (["mismatch:python_state", "mismatch:tracing"], backward.leave_uncompiled),
]
