"""Hooks on file writes, for a run that must leave the real files as they are."""

from __future__ import annotations

import errno
import functools
import os
import shutil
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
    "tensorflow.python.data.ops.dataset_ops": ("DatasetV2", "cache", 1),
    "tensorflow.python.lib.io.tf_record": ("TFRecordWriter", "__init__", 1),
    "tensorflow.python.training.saver": ("Saver", "save", 2),
    "tensorflow.python.checkpoint.checkpoint": ("TrackableSaver", "save", 1),
    "tensorflow.python.training.tracking.util": ("TrackableSaver", "save", 1),
}
_PATH_KEYWORDS = ("filename", "path", "logdir", "prefix", "save_path", "file_prefix")
_LARGE_FILE_BYTES = 16_000_000


def before_writes(hooks: Hooks, protect: Callable[[Any], None], before_deleting_tree: Callable[[Any], None]) -> None:
    """For the writes that TensorFlow and h5py make from C, where Python's audit hooks cannot see them."""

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


def open_large_files_read_only(hooks: Hooks, opened: Callable[[str], None]) -> None:
    """To open a file for writing copies all of it, and `np.memmap` does so by default.

    A write to such a file raises. The caller must then start the run again, without this hook.
    """

    def spares_a_copy(file: Any) -> bool:
        is_file = isinstance(file, (str, bytes, os.PathLike)) and os.path.isfile(file)
        if not is_file or os.path.getsize(file) < _LARGE_FILE_BYTES:
            return False
        opened(os.fsdecode(file))
        return True

    def patch_numpy(numpy: ModuleType) -> None:
        @hooks.wrap(numpy.memmap, "__new__")
        def _(
            original: Wrapper,
            cls: type,
            filename: Any,
            dtype: Any = "uint8",
            mode: str = "r+",
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            if mode in ("r+", "readwrite") and spares_a_copy(filename):
                mode = "r"
            return original(cls, filename, dtype, mode, *args, **kwargs)

    def patch_h5py(h5py: ModuleType) -> None:
        @hooks.wrap(h5py.File, "__init__")
        def _(original: Wrapper, self: Any, name: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> None:
            original(self, name, "r" if mode in ("a", "r+") and spares_a_copy(name) else mode, *args, **kwargs)

    hooks.when_imported("numpy", patch_numpy)
    hooks.when_imported("h5py", patch_h5py)


def rename_by_copying(hooks: Hooks) -> None:
    """No rename leads from one mount to another, even if both show the same disk."""

    @hooks.wrap(os, "rename", "replace")
    def _(original: Wrapper, src: Any, dst: Any, **folders: Any) -> None:
        try:
            original(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            copy = f"{os.fsdecode(dst)}.moving"
            if os.path.isdir(src) and not os.path.islink(src):
                shutil.copytree(src, copy, symlinks=True)
                original(copy, dst)
                shutil.rmtree(src)
            else:
                shutil.copy2(src, copy, follow_symlinks=False)
                original(copy, dst)
                os.remove(src)
