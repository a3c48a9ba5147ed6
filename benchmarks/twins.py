"""Holds a patched script against its fixed twin, by what both print under plain Python."""

import itertools
import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

_SERVER = """
import json, os, random, runpy, signal, sys, traceback
import keras, numpy, tensorflow
for line in sys.stdin:
    if not os.fork():
        signal.alarm(300)
        random.seed(), numpy.random.seed()
        sys.argv = json.loads(line)
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except Exception:
            traceback.print_exc(file=sys.stdout)
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    print("\\n\\0", flush=True)
"""
_VALUE = re.compile(r"(?<![\w.])(?:-?\d+\.?\d*(?:e[-+]?\d+)?|nan|-?inf|None|Traceback)\b")


def apply(results: Path, finding: dict[str, str], folder: Path, copy: Path) -> None:
    """Patches a copy of the folder in which the check was run."""
    shutil.copytree(folder, copy, ignore=lambda _, names: [name for name in names if name == results.name])
    patch = (results / finding["patch"]).read_bytes()
    subprocess.run(["patch", "--silent", "--fuzz=0", "-p1"], cwd=copy, input=patch, check=True)


class PlainPython(subprocess.Popen[str]):
    """Imports TensorFlow once, and runs each script in a fork that has nothing of gradsleuth's in it."""

    def __init__(self) -> None:
        super().__init__([sys.executable, "-c", _SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def printed_by(self, script: Path, *args: str) -> list[float]:
        """The numbers in its output. None, Inf and an error count as NaN."""
        assert self.stdin and self.stdout
        print(json.dumps([str(script), *args]), file=self.stdin, flush=True)
        output = "".join(itertools.takewhile(lambda line: line != "\0\n", self.stdout))
        return [float(word) if word[-1] in "0123456789." else math.nan for word in _VALUE.findall(output)]


def likeness(patched: list[float], twin: list[float]) -> str:
    """`equal`, or `sound` if it prints as many values and all are finite, or else `unsound`."""
    if not twin or len(patched) != len(twin) or not all(map(math.isfinite, patched)):
        return "unsound"
    close = (math.isclose(ours, theirs, rel_tol=1e-3, abs_tol=1e-5) for ours, theirs in zip(patched, twin, strict=True))
    return "equal" if all(close) else "sound"
