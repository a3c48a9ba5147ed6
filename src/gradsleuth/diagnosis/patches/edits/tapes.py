"""Edits that get the path from a source to the target onto the tape."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.edits import numpy_calls
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import Splice, argument, called, calls, file_of, replace, text

_READS = ("read_value", "value")
_COPIES = ("identity", "convert_to_tensor")


def _sources_without_a_gradient(context: Context) -> list[ast.expr]:
    if not context.sources or not context.seen:
        return []
    listed, gradients = syntax.elements(flow.value_of(context.sources)), context.seen.gradients
    if len(listed) != len(gradients) or len(listed) == 1:
        return syntax.elements(context.sources)
    by_position = not isinstance(flow.value_of(context.sources), ast.Dict)  # TensorFlow sorts a dict's keys.
    return [one for one, gradient in zip(listed, gradients, strict=True) if not (by_position and gradient.digest)]


def watch(context: Context) -> Iterator[Edit]:
    if not (tape := context.tape) or not (names := list(map(text, _sources_without_a_gradient(context)))):
        return
    line = f"{tape.name}.watch({names[0] if len(names) == 1 else '[' + ', '.join(names) + ']'})"
    body = tape.block.body
    late = [call for call in calls(syntax.walk(tape.block), "watch") if text(call) == line]
    makers = [node for node in body if flow.names_set(node) & set(names)]
    added = syntax.insert_after(makers[0], line) if makers else syntax.insert_before(body[0], line)
    yield Edit(f"watch `{', '.join(names)}`", [added, *(syntax.remove(syntax.statement(call)) for call in late)])


def move_into_the_tape(context: Context) -> Iterator[Edit]:
    """With the statements that lead to it from the sources, and those that follow from it."""
    tape, blamed = context.tape, context.statement
    if not tape or not blamed or not context.sources or file_of(blamed) is not file_of(tape.block):
        return
    beside = syntax.block_of(blamed)
    holder = next((node for node in (tape.block, *syntax.around(tape.block)) if node in beside), None)
    if holder is None or blamed.lineno >= holder.lineno:
        return
    earlier, between = beside[: beside.index(blamed)], beside[beside.index(blamed) + 1 : beside.index(holder)]
    from_sources = flow.following_from(_owners(context.sources), earlier) if holder is tape.block else []
    leading = [node for node in flow.leading_to(flow.names_read(blamed), earlier) if node in from_sources]
    used = flow.leading_to(flow.names_read(tape.block), between)
    following = [node for node in flow.following_from(flow.names_set(blamed), between) if node in used]
    # A source must be watched before its first use.
    watches = [node for node in tape.block.body if isinstance(node, ast.Expr) and called(node.value) == "watch"]
    for moved in ([*leading, blamed, *following], [blamed, *following]):
        lines = "".join(
            numpy_calls.lines_in_tensorflow(node) if node is blamed else syntax.lines_of(node) for node in moved
        )
        added = syntax.insert_after(watches[-1], lines) if watches else syntax.insert_before(tape.block.body[0], lines)
        yield Edit("move this work inside the tape", [added, *map(syntax.remove, moved)])


def _owners(sources: ast.expr) -> set[str]:
    """The names of the variables, and of the models that hold them."""
    match flow.definition(sources) if isinstance(sources, ast.Name) else sources:
        case ast.List(parts) | ast.Tuple(parts):
            return {name for part in parts for name in _owners(part)}
        case ast.BinOp(left, ast.Add(), right):
            return _owners(left) | _owners(right)
        case ast.Attribute(owner):
            return {text(owner)}
    return {text(sources)}


def extend_the_tape(context: Context) -> Iterator[Edit]:
    """Over the statements between its block and the gradient call, or else around the loop that reopens it."""
    tape, call = context.tape, context.gradient_call
    if not tape or not call:
        return
    beside, asking = syntax.block_of(tape.block), syntax.statement(call)
    last = next((node for node in (asking, *syntax.around(asking)) if node in beside), None)
    loop = syntax.parent(tape.block)
    if last and (between := beside[beside.index(tape.block) + 1 : beside.index(last)]):
        yield Edit("extend the tape over this work", [syntax.indent_like(between, tape.block.body[0])])
    elif not last and isinstance(loop, ast.For | ast.While):
        header, *_ = syntax.lines_of(tape.block).splitlines()
        inner = syntax.replace_lines([tape.block], "".join(map(syntax.lines_of, tape.block.body)))
        yield Edit("keep one tape open around the loop", [syntax.put_under(loop, header, [inner])])


def drop_the_reset(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "reset"):
        yield Edit("keep what the tape has recorded", [syntax.remove(syntax.statement(call))])


def make_persistent(context: Context) -> Iterator[Edit]:
    if context.tape and isinstance(made := context.tape.made_by, ast.Call) and not made.args:
        yield Edit("open the tape with `persistent=True`", [syntax.set_keyword(made, "persistent", "True")])


def update_in_place(context: Context) -> Iterator[Edit]:
    """Every variable that is rebound beside the blamed one, since they are one mistake."""
    if not (blamed := context.statement):
        return
    if splices := [splice for node in syntax.block_of(blamed) for splice in _in_place(node)]:
        yield Edit("update the variable in place", splices)
    match blamed:
        case ast.Assign(value=ast.BinOp() as value):
            for made in calls(syntax.walk(value), "Variable"):
                if start := argument(made, 0, "initial_value"):
                    inside = syntax.text_with(value, [replace(made, text(start))])
                    new = syntax.text_with(made, [replace(start, inside)])
                    yield Edit("compute the starting value inside `Variable`", [replace(value, new)])


def _in_place(node: ast.stmt) -> Iterator[Splice]:
    match node:
        case ast.AugAssign(name, op, amount) | ast.Assign([name], ast.BinOp(_, op, amount)) if (
            isinstance(op, ast.Sub | ast.Add) and flow.is_a_variable(name) and _starts_from_itself(node, name)
        ):
            method = "assign_sub" if isinstance(op, ast.Sub) else "assign_add"
            yield syntax.rewrite(node, f"{text(name)}.{method}({text(amount)})")
        case ast.Assign([name], value) if flow.is_a_variable(name) and not calls(syntax.walk(value), "Variable"):
            yield syntax.rewrite(node, f"{text(name)}.assign({text(value)})")


def _starts_from_itself(node: ast.stmt, name: ast.expr) -> bool:
    return not isinstance(node, ast.Assign) or (
        isinstance(node.value, ast.BinOp) and text(node.value.left) == text(name)
    )


def use_the_variable(context: Context) -> Iterator[Edit]:
    splices = []
    for source in _sources_without_a_gradient(context):
        read = flow.value_of(source)
        if isinstance(read, ast.Call) and called(read) in (*_READS, *_COPIES):
            original = syntax.receiver(read) if called(read) in _READS else argument(read, 0)
            splices += [replace(source, text(original))] if original else []
    yield Edit("differentiate with respect to the variable itself", splices)


def slice_the_gradient(context: Context) -> Iterator[Edit]:
    part = flow.value_of(context.sources) if context.sources else None
    if context.gradient_call and context.sources and isinstance(part, ast.Subscript):
        index = text(part).removeprefix(text(part.value))
        splices = [replace(context.sources, text(part.value)), syntax.append_to(context.gradient_call, index)]
        yield Edit("take the whole gradient, and slice that", splices)


def use_the_source(context: Context) -> Iterator[Edit]:
    """The target was given the array that the source was made from."""
    for source in _sources_without_a_gradient(context):
        made = flow.value_of(source)
        if isinstance(made, ast.Call) and made not in context.blamed and (array := argument(made, 0)):
            uses = [node for node in context.blamed if isinstance(node, ast.Name) and text(node) == text(array)]
            yield Edit(f"compute the target from `{text(source)}`", [replace(use, text(source)) for use in uses])


def make_floating(context: Context) -> Iterator[Edit]:
    for made in calls(context.blamed, "Variable", "constant", "convert_to_tensor"):
        position = 1 if called(made) != "Variable" else None
        dtype, float32 = argument(made, position, "dtype"), f"{file_of(made).tf}.float32"
        splice = replace(dtype, float32) if dtype else syntax.append_argument(made, f"dtype={float32}")
        yield Edit("make the source floating point", [splice])


def skip_the_variable(context: Context) -> Iterator[Edit]:
    """The later lines use the computed tensor, and not the variable that it was stored in."""
    title = "use the computed tensor, and not a variable"
    for made in calls(context.blamed, "Variable"):
        yield Edit(title, [replace(made, text(value)) for value in made.args[:1]])
    match context.statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name() | ast.Attribute() as variable, "assign"), [value])) as blamed:
            beside, name = (
                syntax.block_of(blamed),
                file_of(blamed).unused_name(f"new_{text(variable).rpartition('.')[2]}"),
            )
            later = (node for one in beside[beside.index(blamed) + 1 :] for node in syntax.walk(one))
            uses = [
                node for node in later if isinstance(node, ast.Name | ast.Attribute) and text(node) == text(variable)
            ]
            named = [syntax.insert_before(blamed, f"{name} = {text(value)}"), replace(value, name)]
            yield Edit(title, [*named, *(replace(use, name) for use in uses)] if uses else [])


EDITS: Edits = [
    (["none_gradient:unwatched"], watch),
    (["none_gradient:outside_tape", "wrong_gradient:lost_term"], move_into_the_tape),
    (["none_gradient:outside_tape", "wrong_gradient:lost_term"], extend_the_tape),
    (["none_gradient:tape_reset"], drop_the_reset),
    (["backward_error:call"], make_persistent),
    (["none_gradient:rebound"], update_in_place),
    (["none_gradient:separate_read"], use_the_variable),
    (["none_gradient:separate_read"], slice_the_gradient),
    (["none_gradient:separate_read"], use_the_source),
    (["none_gradient:integer_dtype"], make_floating),
    (["none_gradient:assignment"], skip_the_variable),
]
