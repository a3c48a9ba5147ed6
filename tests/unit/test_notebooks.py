import json

import pytest

from gradsleuth.config import notebook
from gradsleuth.config.errors import InputError
from gradsleuth.runner.forks.main_module import IdleShell
from tests.support import notebook_of, write


def convert(tmp_path, text):
    return notebook.convert(write(tmp_path, {"n.ipynb": text}) / "n.ipynb")


@pytest.mark.parametrize(
    ("cells", "skipped"),
    [
        (["!pip install x\nx = 1"], [(1, 1)]),
        (["%%bash\nrm -rf x", "x = 1"], [(1, 1)]),
        (["x = (7\n     % 2)\nif x:\n    !echo hi\nb = '''\n%kept\n'''"], [(1, 4)]),
        (["\n%%time\n\n  x = 1"], []),
        (["%%capture\n%%time\n!ls\nx = 1"], [(1, 3)]),
        (["ls", "cd data", "pip install x", "mkdir -p a/b", "pwd", "x = 1"], [(n, 1) for n in range(1, 6)]),
        (["ls = 1", "ls", "import time", "time", "x = ls"], []),
        ([" x = 0\n x += 1"], []),
        ([">>> x = 1"], []),
        (["!pip install \\\n  a \\\n  b\nfiles = !ls\nlen?\nx = 1"], [(1, 1), (1, 4), (1, 5)]),
        (["%time x = 0\nx = %time x + 1"], []),
        (["!ls", "from __future__ import (division,\n annotations); x = 1", "def f(a: Undefined): pass"], [(1, 1)]),
        (["", None, "x = 1\r\n"], []),
    ],
)
def test_cells_run_as_in_jupyter_and_keep_their_lines(tmp_path, cells, skipped):
    text, converted = convert(tmp_path, notebook_of(*cells, "\nlast = 1"))
    scope = {"get_ipython": IdleShell}
    exec(text, scope)
    assert scope["x"] == 1
    assert [note.partition(":")[0] for note in converted.skipped] == [f"cell {c}, line {n}" for c, n in skipped]
    assert converted.locate(text.split("\n").index("last = 1") + 1) == (len(cells) + 1, 2)


def test_a_line_after_a_continued_shell_line_keeps_its_number(tmp_path):
    text, converted = convert(tmp_path, notebook_of("import os", "\n!pip install \\\n  a\nx = 1"))
    assert converted.locate(text.split("\n").index("x = 1") + 1) == (2, 4)


def test_the_cells_before_a_syntax_error_still_run(tmp_path):
    scope = {}
    with pytest.raises(SyntaxError):
        exec(convert(tmp_path, notebook_of("x = 1", "y = (", "2)"))[0], scope)
    assert scope["x"] == 1 and "y" not in scope


def test_other_spellings_of_the_format(tmp_path):
    cell = {"cell_type": "code", "input": ["x = 1"], "outputs": [], "language": "python"}
    third = json.dumps({"nbformat": 3, "nbformat_minor": 0, "metadata": {}, "worksheets": [{"cells": [cell]}]})
    assert [convert(tmp_path, text)[0] for text in (notebook_of("x = 1", version=4.0), third)] == ["x = 1\n"] * 2


@pytest.mark.parametrize(
    "text", ["not json", "[]", "{}", notebook_of(7), notebook_of("", version="4"), "[" * 9999], ids=range(6)
)
def test_a_broken_notebook_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"n\.ipynb: not a valid notebook"):
        convert(tmp_path, text)
