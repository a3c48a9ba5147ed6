"""Installs patches, passes on their events, and takes every patch away again."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.machinery
import inspect
import sys
from types import ModuleType
from typing import Any, Callable, Iterator, TypeVar

from .events import HookMissing, Lasting, ListenerFailed

Wrapper = Callable[..., Any]
E = TypeVar("E")
L = TypeVar("L", bound=Lasting)


class Hooks(contextlib.ExitStack):
    """A context manager. An error in a listener becomes a `ListenerFailed`, and never reaches the script."""

    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[type, list[Callable[[Any], Any]]] = {}
        self.muted: set[type] = set()
        self._imports = _ImportWatcher(self)
        self.callback(self._listeners.clear)

    def listen(self, kind: type[E], listener: Callable[[E], object]) -> None:
        self._listeners.setdefault(kind, []).append(listener)

    def around(self, kind: type[L], listener: Callable[[L], Iterator[None]]) -> None:
        """The first to listen is the first to hear of the start, and the last to hear of the end."""
        self.listen(kind, listener)

    def mute(self, *kinds: type) -> None:
        """Nobody hears of these events any more."""
        self.muted.update(kinds)
        for kind in kinds:
            self._listeners.pop(kind, None)

    def publish(self, event: E) -> E:
        for listener in self._listeners.get(type(event), ()):
            self.guarded(event, listener, event)
        return event

    def during(self, event: Lasting, work: Callable[[], Any]) -> Any:
        listeners = [listener(event) for listener in self._listeners.get(type(event), ())]
        for listener in listeners:
            self.guarded(event, next, listener, None)
        try:
            event.result = work()
            return event.result
        except Exception as error:
            event.error = error
            raise
        finally:
            for listener in reversed(listeners):
                self.guarded(event, next, listener, None)

    def guarded(self, event: Any, function: Callable[..., object], *args: Any) -> None:
        try:
            function(*args)
        except Exception as error:
            if isinstance(event, ListenerFailed):
                raise
            self.publish(ListenerFailed(event, error))

    def replace(self, owner: Any, name: str, value: Any) -> None:
        own = vars(owner)
        self.callback(*((setattr, owner, name, own[name]) if name in own else (delattr, owner, name)))
        setattr(owner, name, value)

    def wrap(self, owner: Any, *names: str, required: bool = True) -> Callable[[Wrapper], Wrapper]:
        """Route `owner.name(...)` through `wrapper(original, ...)`. Several names are one hook in several versions."""

        def install(wrapper: Wrapper) -> Wrapper:
            present = [name for name in names if hasattr(owner, name)]
            if not present:
                self.publish(HookMissing(f"{getattr(owner, '__name__', owner)}.{names[0]}", required))
            for name in present:
                self.replace(owner, name, _routed(getattr(owner, name), wrapper))
            return wrapper

        return install

    def when_imported(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        if name in sys.modules:
            self.guarded(name, callback, sys.modules[name])
            return
        if self._imports not in sys.meta_path:
            sys.meta_path.insert(0, self._imports)
            self.callback(sys.meta_path.remove, self._imports)
        self._imports.callbacks.setdefault(name, []).append(callback)


def definer(owner: type, name: str) -> type:
    """The class from which this one has the method."""
    return next((base for base in owner.__mro__ if name in vars(base)), owner)


def _routed(original: Any, wrapper: Wrapper) -> Any:
    # Taking the original's module also keeps AutoGraph from converting our code.
    @functools.wraps(original, updated=())
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if inspect.isfunction(original):
        # Keras reads signatures with `getfullargspec`, which ignores `__wrapped__`.
        with contextlib.suppress(ValueError, TypeError):
            replacement.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return replacement


class _ImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self.callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.callbacks:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None

        @self._hooks.wrap(spec.loader, "exec_module")
        def _(original: Wrapper, module: ModuleType) -> None:
            original(module)
            for callback in self.callbacks.pop(name, []):
                self._hooks.guarded(module, callback, sys.modules[name])

        return spec
