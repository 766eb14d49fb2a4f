"""A solver as a Python class, over its C functions.

The text of this file is also built into extensions, so it imports nothing of Forgeline.
"""

import ctypes
import difflib
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Progress(NamedTuple):
    """One iteration. `cost` is that of the best values so far."""

    iteration: int
    linear_iterations: int
    cost: float
    trial_cost: float
    damping: float
    is_accepted: bool


class Summary(NamedTuple):
    initial_cost: float
    final_cost: float
    iterations: int
    linear_iterations: int
    reason: str
    bytes: int

    @property
    def converged(self) -> bool:
        return self.reason.endswith("tolerance") or self.reason == "target_cost"


def _structure(*groups: tuple[Any, str]) -> Any:
    fields = [(name, type_) for type_, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


_INT, _DOUBLE, _POINTER = ctypes.c_int32, ctypes.c_double, ctypes.c_void_p
_INTEGER_OPTIONS = "max_iterations max_linear_iterations"
_REAL_OPTIONS = "initial_damping cost_tolerance gradient_tolerance step_tolerance linear_tolerance target_cost"
_Progress = _structure((_DOUBLE, "cost trial_cost damping"), (_INT, "iteration linear_iterations is_accepted"))
_Callback = ctypes.CFUNCTYPE(_INT, ctypes.POINTER(_Progress), _POINTER)
_Options = _structure((_INT, _INTEGER_OPTIONS), (_DOUBLE, _REAL_OPTIONS), (_Callback, "progress"), (_POINTER, "user"))
_Summary = _structure(
    (_DOUBLE, "initial_cost final_cost"), (ctypes.c_uint64, "bytes"), (_INT, "iterations linear_iterations reason")
)
_MOST = 2**31 - 1
_BAD_TYPE, _OUT_OF_BOUNDS, _BAD_DIMENSIONS = -3, -4, -43

RUNTIME_FUNCTIONS = ("fl_last_error", "fl_solver_defaults", "fl_solver_reason_name")
_PROTOTYPES: Sequence[Any] = (
    ctypes.CFUNCTYPE(ctypes.c_char_p),
    ctypes.CFUNCTYPE(_Options),
    ctypes.CFUNCTYPE(ctypes.c_char_p, _INT),
    ctypes.CFUNCTYPE(_POINTER),
    ctypes.CFUNCTYPE(None, _POINTER),
    ctypes.CFUNCTYPE(_INT, _POINTER, _POINTER, _POINTER),
)
_Move = ctypes.CFUNCTYPE(_INT, _POINTER, _POINTER, _INT)


class _Library:
    def __init__(self, name: str, dtype: str, addresses: Sequence[int], error_type: Any, owner: object) -> None:
        self.name, self.dtype, self._error_type, self._owner = name, dtype, error_type, owner
        functions = [prototype(address) for prototype, address in zip(_PROTOTYPES, addresses, strict=False)]
        self._last_error, self.defaults, self.reason_name, self.create, self._destroy, self.solve = functions

    def destroy(self, handle: int) -> None:
        self._destroy(handle)

    def error(self, message: str, code: int = -1) -> Exception:
        error = self._error_type(f"{self.name}: {message}")
        error.code = code
        return error  # type: ignore[no-any-return]

    def check(self, status: int) -> None:
        if status:
            raise self.error(self._last_error().decode(errors="replace").partition(": ")[2], status)

    def array(self, method: str, given: Any, width: int, takes_mask: bool) -> Any:
        import numpy as np

        try:
            array = np.asarray(given)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self.error(f"{method} needs an array in host memory: {error}", _BAD_TYPE) from None
        if takes_mask and array.dtype == bool and array.ndim == 1:
            array = np.flatnonzero(array)
        if array.size and array.dtype.kind not in ("fiu" if width else "iu"):
            raise self.error(f"{method} needs {'numbers' if width else 'integers'}, not {array.dtype}", _BAD_TYPE)
        if array.ndim < 2 and (width < 2 or array.size in (0, width)):
            array = array.reshape(-1, width or 1)
        if array.ndim != 2 or array.shape[1] != (width or 1) or len(array) > _MOST:
            wanted = f"(count, {width})" if width else "(count,)"
            raise self.error(f"{method} needs an array of shape {wanted}, not {array.shape}", _BAD_DIMENSIONS)
        if not width and array.size and not 0 <= array.min() <= array.max() <= _MOST:
            wrong = array.min() if array.min() < 0 else array.max()
            raise self.error(f"{method} was given the index {wrong}, which is out of range", _OUT_OF_BOUNDS)
        return np.ascontiguousarray(array, self.dtype if width else "uint32")


class Solver:
    """Give it variables and factors with the `set_` methods, call `solve`, and take the result with `get_`."""

    _library: _Library

    def __init__(self) -> None:
        self._handle = self._library.create()
        if not self._handle:
            raise MemoryError
        self._finalizer = weakref.finalize(self, self._library.destroy, self._handle)
        self._finalizer.atexit = False
        self._lock, self._is_solving = threading.RLock(), False
        self._counts: dict[str, int] = {}

    @classmethod
    def create(cls) -> Any:
        return cls()

    def destroy(self) -> None:
        """Free its memory now, and not when it is collected."""
        with self._lock:
            if self._is_solving:
                raise self._library.error("Cannot call destroy during a solve")
            self._finalizer()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *failure: object) -> None:
        self.destroy()

    def __reduce__(self) -> Any:
        raise TypeError("a solver cannot be copied or pickled; make another, and give it this one's arrays")

    def _call(self, function: Any, *arguments: object) -> None:
        if not self._finalizer.alive:
            raise self._library.error("This solver was destroyed")
        self._library.check(function(self._handle, *arguments))

    def _options(self, given: dict[str, Any]) -> Any:
        options, names = self._library.defaults(), f"{_INTEGER_OPTIONS} {_REAL_OPTIONS}".split()
        for key, value in given.items():
            if key not in names:
                close = difflib.get_close_matches(key, [*names, "progress"], 1)
                hint = f"did you mean '{close[0]}'?" if close else f"it takes {', '.join(names)} and progress"
                raise TypeError(f"solve has no option '{key}'; {hint}")
            is_integer = key in _INTEGER_OPTIONS.split()
            setattr(options, key, max(-_MOST, min(operator.index(value), _MOST)) if is_integer else float(value))
        return options

    def solve(self, *, progress: Callable[[Progress], object] | None = None, **options: Any) -> Summary:
        """Minimise the cost, from the present values. `progress` hears of each iteration, and returns True to stop."""
        chosen, summary, raised = self._options(options), _Summary(), []

        def report(pointer: Any, user: object) -> bool:
            try:
                now = Progress(*(getattr(pointer[0], name) for name in Progress._fields))
                return bool(progress and progress(now._replace(is_accepted=bool(now.is_accepted))))
            except BaseException as error:  # It cannot pass through C.
                raised.append(error)
                return True

        if progress is not None:
            chosen.progress = _Callback(report)
        with self._lock:
            was_solving, self._is_solving = self._is_solving, True
            try:
                self._call(self._library.solve, ctypes.byref(chosen), ctypes.byref(summary))
            finally:
                self._is_solving = was_solving
        if raised:
            raise raised[0]
        result = Summary(*(getattr(summary, name) for name in Summary._fields))
        return result._replace(reason=self._library.reason_name(summary.reason).decode())


def _method(name: str, action: str, width: int, doc: str, address: int) -> Callable[..., Any]:
    move, pool = _Move(address), name.partition("_")[2]

    def get(self: Solver) -> Any:
        import numpy as np

        with self._lock:
            array = np.empty((self._counts.get(pool, 0), width), self._library.dtype)
            self._call(move, array.ctypes.data, len(array))
        return array

    def put(self: Solver, values: Any, /) -> None:
        array = self._library.array(name, values, width, action == "fix")
        with self._lock:
            self._call(move, array.ctypes.data, len(array))
            if action == "set":
                self._counts[pool] = len(array)

    method: Callable[..., Any] = get if action == "get" else put
    method.__name__ = method.__qualname__ = name
    method.__doc__ = doc
    return method


def solver_class(
    name: str,
    doc: str,
    dtype: str,
    methods: Sequence[tuple[str, str, int, str]],
    addresses: Sequence[int],
    error_type: Any,
    owner: object = None,
) -> type[Solver]:
    """`addresses` are of the `RUNTIME_FUNCTIONS`, of create, destroy and solve, and of each method."""
    members = {each[0]: _method(*each, at) for each, at in zip(methods, addresses[len(_PROTOTYPES) :], strict=True)}
    library = _Library(name, dtype, addresses, error_type, owner)
    return type(name, (Solver,), {**members, "__doc__": doc or Solver.__doc__, "_library": library, "dtype": dtype})
