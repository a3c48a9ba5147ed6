"""Hooks on the file writes that TensorFlow and h5py make from C, where Python cannot see them."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

from .patching import Hooks, Wrapper

# For each module: functions, and the positions of the arguments that they write to.
_FILE_IO: dict[str, tuple[int, ...]] = {
    "CopyFile": (1,),
    "CreateDir": (0,),
    "CreateWritableFile": (0,),
    "DeleteFile": (0,),
    "RecursivelyCreateDir": (0,),
    "RenameFile": (0, 1),
    "WritableFile": (0,),
    "WriteStringToFile": (0,),
    "PyRecordWriter_New": (0,),
}
_WRITERS: dict[str, dict[str, tuple[int, ...]]] = {
    "tensorflow.python.lib.io._pywrap_file_io": _FILE_IO,
    "tensorflow.python._pywrap_file_io": _FILE_IO,
    "tensorflow.python.pywrap_tensorflow": _FILE_IO,
    "tensorflow.python.ops.gen_summary_ops": {"create_summary_file_writer": (1,)},
    "tensorflow.python.ops.gen_io_ops": {"save_v2": (0,), "merge_v2_checkpoints": (1,), "write_file": (0,)},
    "tensorflow.python.ops.io_ops": {"save_v2": (0,), "write_file": (0,)},
    "tensorflow._api.v2.io": {"write_file": (0,)},
    "tensorflow._api.v2.compat.v1": {"write_file": (0,)},
    "tensorflow._api.v2.compat.v1.io": {"write_file": (0,)},
}
_METHODS = {
    "tensorflow.python.lib.io.tf_record": ("TFRecordWriter", "__init__", 1),
    "tensorflow.python.training.saver": ("Saver", "save", 2),
    "tensorflow.python.checkpoint.checkpoint": ("TrackableSaver", "save", 1),
    "tensorflow.python.training.tracking.util": ("TrackableSaver", "save", 1),
}
_PATH_KEYWORDS = ("filename", "path", "logdir", "prefix", "save_path", "file_prefix")


def before_writes(hooks: Hooks, protect: Callable[[Any], None], before_deleting_tree: Callable[[Any], None]) -> None:
    def wrap(owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
        """Each version of TensorFlow has its writers in some of these places."""
        return hooks.wrap(owner, name) if hasattr(owner, name) else lambda wrapper: wrapper

    def guarded(positions: tuple[int, ...], original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        paths = [args[i] for i in positions if i < len(args)] + [kwargs[k] for k in _PATH_KEYWORDS if k in kwargs]
        for path in paths:
            protect(path.numpy() if hasattr(path, "numpy") and hasattr(path, "_numpy") else path)
        return original(*args, **kwargs)

    def patch_functions(functions: dict[str, tuple[int, ...]], module: ModuleType) -> None:
        for name, positions in functions.items():
            wrap(module, name)(functools.partial(guarded, positions))

        @wrap(module, "DeleteRecursively")
        def _(original: Wrapper, path: Any, *args: Any) -> Any:
            before_deleting_tree(path)
            return original(path, *args)

    def patch_method(owner: str, method: str, position: int, module: ModuleType) -> None:
        wrap(getattr(module, owner, None), method)(functools.partial(guarded, (position,)))

    def patch_h5py(module: ModuleType) -> None:
        @wrap(module.File, "__init__")
        def _(original: Wrapper, self: Any, name: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> None:
            if mode != "r":
                protect(name)
            original(self, name, mode, *args, **kwargs)

    for module, functions in _WRITERS.items():
        hooks.when_imported(module, functools.partial(patch_functions, functions))
    for module, method in _METHODS.items():
        hooks.when_imported(module, functools.partial(patch_method, *method))
    hooks.when_imported("h5py", patch_h5py)
