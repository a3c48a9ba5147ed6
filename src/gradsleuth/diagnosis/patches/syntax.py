"""The user's files as syntax trees, and changes to them that leave all other text as it is."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import asttokens

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_ATOMS = ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.Constant | ast.List | ast.Dict | ast.ListComp
_USUAL_NAMES = {"tensorflow": "tf", "numpy": "np", "random": "random"}


class File:
    """One parsed file. Each of its nodes knows its parent and its file."""

    def __init__(self, name: str, source: str) -> None:
        self.name, self.source = name, source
        with warnings.catch_warnings(action="ignore"):
            flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            self.tree: ast.Module = compile(source, name, "exec", flags)
        self._positions = asttokens.ASTText(source, self.tree)
        self.imports: dict[str, str] = {}  # What each imported name stands for.
        for node in ast.walk(self.tree):
            vars(node)["file"] = self
            for child in ast.iter_child_nodes(node):
                vars(child)["parent"] = node
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    name = alias.asname or alias.name.partition(".")[0]
                    self.imports.setdefault(name, package + (alias.name if alias.asname else name))

    def span(self, node: ast.AST) -> tuple[int, int]:
        return self._positions.get_text_range(node, padded=False)

    def name_of(self, module: str) -> str:
        """The file's name for a module, or the usual one, whose import `edited` then adds."""
        names = (name for name, full in self.imports.items() if full.partition(".compat.")[0] == module)
        return next(names, _USUAL_NAMES[module])

    @property
    def tf(self) -> str:
        return self.name_of("tensorflow")

    @property
    def keras(self) -> str:
        names = (name for name, full in self.imports.items() if full in ("keras", "tf_keras", "tensorflow.keras"))
        return next(names, f"{self.tf}.keras")

    def unused_name(self, name: str) -> str:
        while re.search(rf"(?<![\w.]){name}\b", self.source):
            name += "_"
        return name


class Splice(NamedTuple):
    """This text takes the place of those characters."""

    file: File
    start: int
    end: int
    text: str


class Overlap(Exception):
    """Two splices change the same text."""


# Reading.


def file_of(node: ast.AST) -> File:
    file: File = vars(node)["file"]
    return file


def parent(node: ast.AST) -> ast.AST | None:
    return vars(node).get("parent")


def around(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that hold it, from the inside out."""
    while outer := parent(node):
        yield outer
        node = outer


def statement(node: ast.AST) -> ast.stmt:
    return next(one for one in (node, *around(node)) if isinstance(one, ast.stmt))


def scope(node: ast.AST) -> ast.AST:
    return next(one for one in around(node) if isinstance(one, Function | ast.Module))


def block_of(node: ast.stmt) -> list[ast.stmt]:
    """The statements beside it, and itself."""
    blocks = (value for _, value in ast.iter_fields(next(around(node))) if isinstance(value, list))
    return next(block for block in blocks if node in block)


def walk(node: ast.AST) -> list[ast.AST]:
    """In the order of the text, outer nodes first. Nodes inside an f-string have no reliable position."""
    inner = () if isinstance(node, ast.JoinedStr) else ast.iter_child_nodes(node)
    return [node, *(part for child in inner for part in walk(child))]


def text(node: ast.AST) -> str:
    start, end = file_of(node).span(node)
    return file_of(node).source[start:end]


def operand(node: ast.expr) -> str:
    """Its text, fit to stand beside any operator."""
    return text(node) if isinstance(node, _ATOMS) else f"({text(node)})"


def lines_of(node: ast.stmt) -> str:
    """A statement's whole lines, with the comment at their end, moved to the left margin."""
    start, end = _whole_lines(node)
    return re.sub(rf"(?m)^{_indentation(node)}", "", file_of(node).source[start:end])


def called(node: ast.AST | None) -> str:
    """The last part of the name of a call's function: `log` for `tf.math.log(x)`."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return ""


def library_of(node: ast.expr) -> str:
    """The package that a dotted name starts from, such as `numpy`. Empty for one of the script's own objects."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return file_of(node).imports.get(node.id, "").partition(".")[0] if isinstance(node, ast.Name) else ""


def receiver(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def argument(call: ast.Call, position: int | None, *keywords: str) -> ast.expr | None:
    given = call.args[position : position + 1] if position is not None else []
    return next(iter([*given, *(one.value for one in call.keywords if one.arg in keywords)]), None)


def calls(nodes: Iterable[ast.AST], *names: str) -> list[ast.Call]:
    """Those with one of these names, or all."""
    return [node for node in nodes if isinstance(node, ast.Call) and (not names or called(node) in names)]


def tf_function_of(function: ast.AST) -> ast.expr | None:
    """The decorator that compiles it."""
    decorators = function.decorator_list if isinstance(function, ast.FunctionDef) else []
    return next((one for one in decorators if text(one).partition("(")[0].rpartition(".")[2] == "function"), None)


def number(node: ast.AST | None) -> float | None:
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
    return None


def complement_of(node: ast.AST | None) -> ast.expr | None:
    """The `p` of `1 - p`."""
    return (
        node.right if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and number(node.left) == 1 else None
    )


def string(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def elements(node: ast.expr) -> list[ast.expr]:
    """Of a list, tuple or dict that is spelled out. Anything else is its own only element."""
    return (
        node.elts if isinstance(node, ast.List | ast.Tuple) else node.values if isinstance(node, ast.Dict) else [node]
    )


# Changing.


def replace(node: ast.expr, new: str) -> Splice:
    """With brackets only where the expression around it needs them."""
    file = file_of(node)
    bare, bracketed = (Splice(file, *file.span(node), one) for one in (new, f"({new})"))
    return bare if _meaning(bare) == _meaning(bracketed) else bracketed


def requote(node: ast.expr, new: str) -> Splice:
    """Another string, in the same quotes."""
    return replace(node, f"{text(node)[-1]}{new}{text(node)[-1]}")


def set_keyword(call: ast.Call, name: str, value: str) -> Splice:
    if given := argument(call, None, name):
        return replace(given, value)
    return append_argument(call, f"{name}={value}")


def append_argument(call: ast.Call, new: str) -> Splice:
    file = file_of(call)
    end = file.span(call)[1] - 1
    last_end = max((file.span(one)[1] for one in (*call.args, *call.keywords)), default=end)
    position = end if ")" in file.source[last_end:end] else last_end  # The last argument is in brackets.
    return Splice(file, position, position, f", {new}" if call.args or call.keywords else new)


def append_parameters(function: ast.FunctionDef, names: list[str]) -> Splice:
    file, known, opening = file_of(function), function.args.args, f"def {function.name}("
    end = file.span(known[-1])[1] if known else file.source.index(opening, file.span(function)[0]) + len(opening)
    return Splice(file, end, end, (", " if known else "") + ", ".join(names))


def derive(plain: ast.ClassDef, base: str) -> Splice:
    file, opening = file_of(plain), f"class {plain.name}"
    end = file.source.index(opening, file.span(plain)[0]) + len(opening)
    return Splice(file, end, end, f"({base})")


def remove_argument(call: ast.Call, value: ast.expr) -> Splice:
    return remove_item([*call.args, *call.keywords], value)


def remove_item(items: Iterable[ast.AST], value: ast.expr) -> Splice:
    """The item that ends in this value, with its comma."""
    file = file_of(value)
    spans = sorted(map(file.span, items))
    index = next(i for i, (_, end) in enumerate(spans) if end >= file.span(value)[1])
    if index:
        return Splice(file, spans[index - 1][1], spans[index][1], "")
    return Splice(file, spans[0][0], spans[1][0] if spans[1:] else spans[0][1], "")


def append_to(node: ast.expr, new: str) -> Splice:
    end = file_of(node).span(node)[1]
    return Splice(file_of(node), end, end, new)


def drop_method(call: ast.Call) -> Splice:
    """Leaves `data` of `data.shuffle(n)`."""
    file = file_of(call)
    return Splice(file, file.source.rindex(".", 0, file.span(call.func)[1]), file.span(call)[1], "")


def rewrite(node: ast.stmt, new: str) -> Splice:
    """Another statement of one line, with the comment that followed it."""
    return Splice(file_of(node), *file_of(node).span(node), new)


def replace_lines(nodes: list[ast.stmt], new: str) -> Splice:
    """All lines from the first of these statements to the last."""
    start, end = _whole_lines(nodes[0])[0], _whole_lines(nodes[-1])[1]
    return Splice(file_of(nodes[0]), start, end, _indented(new, nodes[0]))


def remove(node: ast.stmt) -> Splice:
    return replace_lines([node], "pass" if len(block_of(node)) == 1 else "")


def remove_decorator(decorator: ast.expr) -> Splice:
    return Splice(file_of(decorator), *_whole_lines(decorator), "")


def insert_before(node: ast.stmt, new: str, blank_lines: int = 0) -> Splice:
    start = _whole_lines(node)[0]
    return Splice(file_of(node), start, start, _indented(new, node) + "\n" * blank_lines)


def insert_after(node: ast.stmt, new: str) -> Splice:
    end, file = _whole_lines(node)[1], file_of(node)
    return Splice(file, end, end, ("" if file.source[:end].endswith("\n") else "\n") + _indented(new, node))


def indent_like(nodes: list[ast.stmt], model: ast.stmt) -> Splice:
    """Gives these statements, and the comments between them, the indentation of another."""
    start, end = _whole_lines(nodes[0])[0], _whole_lines(nodes[-1])[1]
    old = re.sub(rf"(?m)^{_indentation(nodes[0])}", "", file_of(model).source[start:end])
    return Splice(file_of(model), start, end, _indented(old, model))


def put_under(node: ast.stmt, header: str, splices: list[Splice]) -> Splice:
    """Makes a compound statement the block of this header, after changes inside it."""
    start, end = _whole_lines(node)
    inside = (one._replace(start=one.start - start, end=one.end - start) for one in splices)
    step = _indentation(vars(node)["body"][0]).removeprefix(_indentation(node))
    block = textwrap.indent(_spliced(file_of(node).source[start:end], inside), step)
    return Splice(file_of(node), start, end, _indented(header, node) + block)


def text_with(node: ast.AST, splices: Iterable[Splice]) -> str:
    """The text of a node after changes inside it."""
    start = file_of(node).span(node)[0]
    return _spliced(text(node), (one._replace(start=one.start - start, end=one.end - start) for one in splices))


def edited(splices: list[Splice]) -> dict[str, str]:
    """The new text of each file, with the imports that it needs. Raises `Overlap`, or `SyntaxError`."""
    texts = {}
    for file in dict.fromkeys(one.file for one in splices):
        own = [one for one in splices if one.file is file]
        imports = [node for node in file.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        earlier = [node for node in imports if file.span(node)[1] <= min(one.start for one in own)]
        for module, name in _USUAL_NAMES.items():
            if name not in file.imports and any(re.search(rf"(?<![\w.]){name}\.", one.text) for one in own):
                line = f"import {module}" if name == module else f"import {module} as {name}"
                own.insert(0, insert_after(earlier[-1], line) if earlier else insert_before(file.tree.body[0], line))
        texts[file.name] = File(file.name, _spliced(file.source, own)).source
    return texts


def _spliced(source: str, splices: Iterable[Splice]) -> str:
    parts, done = [], 0
    for one in sorted(dict.fromkeys(splices), key=lambda one: (one.start, one.end)):
        if one.start < done:
            raise Overlap
        parts += [source[done : one.start], one.text]
        done = one.end
    return "".join(parts) + source[done:]


def _meaning(splice: Splice) -> str:
    try:
        return ast.dump(File("", _spliced(splice.file.source, [splice])).tree)
    except SyntaxError:
        return ""


def _whole_lines(node: ast.AST) -> tuple[int, int]:
    source, (start, end) = file_of(node).source, file_of(node).span(node)
    return source.rfind("\n", 0, start) + 1, source.find("\n", end) + 1 or len(source)


def _indentation(node: ast.stmt) -> str:
    line = file_of(node).source[_whole_lines(node)[0] :]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indented(new: str, like: ast.stmt) -> str:
    return textwrap.indent(new.rstrip("\n") + "\n", _indentation(like)) if new else ""
