"""The bridge to Numba: cached kernels, inlined helpers, parts, and calls back into Python.

A *kernel* is an entry point, called from Python. A *part* is a NamedTuple of arrays and numbers
whose methods kernels can call: its type chooses the behaviour and its numbers stay data, so a
sweep never recompiles. Compiled code allocates nothing and checks no bounds, so callers validate
every index.
"""

import ctypes
import functools
import gc
import hashlib
import re
import threading
import zlib
from collections import namedtuple
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from retroq.intrinsics import INLINED, OPTIONS, machine

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)
"""An index that is unsigned, or was widened from an unsigned type, skips the check for a sign."""

FAILED = -2
"""What a callee returns to a kernel in place of raising."""

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)
_PROTOTYPE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
_COMPILING = threading.RLock()


def inlined(function: F) -> F:
    """Let kernels call a plain function."""
    return cast(F, register_jitable(**INLINED)(function))


def part(cls: C) -> C:
    """Let compiled code call the methods of a NamedTuple."""
    made: Any = cls
    if not (isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")):
        raise ValueError(f"a part must be a subclass of typing.NamedTuple, and {cls!r} is not")
    if not made._fields:  # Numba cannot call the methods of an empty tuple.
        methods = {name: value for name, value in vars(cls).items() if not name.startswith("_")}
        about = {"__module__": cls.__module__, "__doc__": cls.__doc__, "__slots__": ()}
        base = namedtuple("base", "unused", defaults=[None])
        made = type(cls.__name__, (base,), methods | about)
    made._is_part = True
    return cast(C, made)


class kernel(Generic[P, R]):
    """A function compiled for each combination of argument types, and cached on disk.

    Each combination has its own cache file, named by a hash of the machine, the types and every
    source file behind them. Numba's own scheme misses edits to callees in other files, and lets
    two processes that compile different types at once overwrite each other's code.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = cast(FunctionType, function)
        self._entries: dict[Hashable, Callable[..., R]] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.specialised(*args)(*args, **kwargs)

    def specialised(self, *args: Any) -> Callable[..., R]:
        """The machine code for arguments of these types, which checks no types when called."""
        key = _shape(args)
        if key not in self._entries:
            with compiling():
                self._entries[key] = self._entries.get(key) or self._compile(args)
        return self._entries[key]

    def _compile(self, args: tuple[Any, ...]) -> Callable[..., R]:
        source = self.function
        signature = tuple(numba.typeof(arg) for arg in args)
        modules = {source.__module__, *_modules_of_parts(args)}
        name = f"{source.__name__}_{_fingerprint(modules, repr(_shape(args)))}"
        twin = FunctionType(source.__code__, source.__globals__, source.__name__)
        twin.__qualname__ = name
        dispatcher = numba.njit(nogil=True, **OPTIONS)(twin)
        if all(module.startswith("retroq.") for module in modules):
            with suppress(RuntimeError):  # No folder is writable: compile in memory.
                dispatcher.enable_caching()
        with _checked_cache(dispatcher, name):
            try:
                return dispatcher.compile(signature)
            except OSError:  # The disk is full. The code was compiled before saving it failed.
                return dispatcher.overloads[signature].entry_point


@contextmanager
def compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's own code. Kernels cannot run uncompiled."""
    with _COMPILING:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        collects = gc.isenabled()
        gc.disable()  # Compiling makes many objects, and each full collection reads them all.
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled
            if collects:
                gc.enable()


@contextmanager
def _checked_cache(dispatcher: Any, name: str) -> Iterator[None]:
    """Remove cache files that fail their checksum, since damaged machine code can crash."""
    if not dispatcher.stats.cache_path:
        yield
        return
    folder = Path(dispatcher.stats.cache_path)
    record = folder / f"{name}.sum"
    if not _is_sound(record):
        for file in folder.glob(f"*.{name}-*.nb[ic]"):
            with suppress(OSError):
                file.unlink()
    yield
    if dispatcher.stats.cache_misses:
        with suppress(OSError):
            record.write_text("".join(map(_checksum, folder.glob(f"*.{name}-*.nb[ic]"))))


def _is_sound(record: Path) -> bool:
    try:
        lines = record.read_text().splitlines(keepends=True)
        return bool(lines) and all(
            line == _checksum(record.with_name(line[9:-1])) for line in lines
        )
    except (OSError, ValueError):
        return False


def _checksum(file: Path) -> str:
    return f"{zlib.crc32(file.read_bytes()):08x} {file.name}\n"


def _shape(value: Any) -> Any:
    """What decides a value's Numba type, found much faster than `numba.typeof` finds it."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_shape, value)
    return type(value)


def _modules_of_parts(values: tuple[Any, ...]) -> Iterator[str]:
    for value in values:
        if isinstance(value, tuple):
            if hasattr(value, "_fields"):
                yield type(value).__module__
            yield from _modules_of_parts(value)


def _fingerprint(modules: set[str], types: str) -> str:
    """A hash of the machine, the types, the modules and all that they import from the package."""
    reached, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) not in reached:
            reached.add(module)
            waiting += _read(module)[1]
    sources = b"".join(_read(module)[0] for module in sorted(reached))
    return hashlib.sha256((machine() + types).encode() + sources).hexdigest()[:16]


@functools.cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """A hash of one of the package's modules, and the names that it imports."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    if not module.startswith("retroq.") or not path.is_file():
        return b"", []
    source, imported = path.read_text(encoding="utf-8"), []
    for origin, names in _IMPORT.findall(source):
        parent = resolve_name(origin, module.rpartition(".")[0]) if origin else ""
        imported += [parent, *(f"{parent}.{n}".lstrip(".") for n in re.findall(r"[\w.]+", names))]
    return hashlib.sha256(source.encode()).digest(), imported


class Callback:
    """A Python function that kernels can `call`, with up to three integers.

    An exception cannot cross compiled code. It is kept, the kernel sees FAILED and returns, and
    `reraise` raises it.
    """

    def __init__(self, function: Callable[[int, int, int], int]) -> None:
        self._errors: list[BaseException] = []
        errors = self._errors

        def guarded(a: int, b: int, c: int, _: int) -> int:
            try:
                return function(a, b, c)
            except BaseException as error:
                errors.append(error)
                return FAILED

        self._pointer = _PROTOTYPE(guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    def reraise(self) -> None:
        if self._errors:
            raise self._errors.pop()
