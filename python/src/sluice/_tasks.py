"""Tasks: functions that any rank can run on any other."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import traceback
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from . import _library
from ._annotations import codec_for, tuple_codec
from ._arguments import int32, text
from ._codec import Codec
from ._errors import Error, InvalidError, LimitError, TaskError
from ._future import Future, submit_future
from ._handle import open_runtimes, this_thread
from ._header import TaskFunction, TaskNames
from ._library import lib, quick
from ._operation import After, Operation
from ._site import mark_definition

if TYPE_CHECKING:
    from ._runtime import Runtime

P = ParamSpec("P")
R = TypeVar("R")

_defined: dict[str, Task[..., Any]] = {}
# The library calls these for as long as the process lives.
_registered: dict[str, tuple[Any, tuple[str, str]]] = {}
_SPAWN_OPTIONS = "after", "label", "priority", "gpu"


class _Interface(NamedTuple):
    signature: inspect.Signature
    keywords: list[str]
    """The names of the keyword-only parameters."""
    argument: Codec
    result: Codec
    names: TaskNames


class Task(Generic[P, R]):
    """A function that ranks can spawn on each other. Calling it runs it here, as an ordinary function."""

    def __init__(self, function: Callable[P, R], name: str | None) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"a task must be a function, not {type(function).__name__}; give a name as name=...")
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"task {function.__name__} must be a plain function; it may call asyncio.run")
        functools.update_wrapper(self, function)
        self.name = function.__name__ if name is None else name
        self._function: Callable[..., R] = function
        self._replaced = False
        with contextlib.suppress(NameError):  # An annotation may name a class that is defined further on.
            self._interface  # noqa: B018 - This reports any other bad annotation at the task's definition.

    @functools.cached_property
    def _interface(self) -> _Interface:
        try:
            signature = inspect.signature(self._function)  # From Python 3.14, this evaluates the annotations too.
            hints = typing.get_type_hints(self._function, include_extras=True)
            fields = [self._parameter_codec(parameter, hints) for parameter in signature.parameters.values()]
            result = self._codec(hints.get("return"), "the result")
        except NameError as error:
            advice = "define or import that type at the top level of the module, before sluice.init"
            raise NameError(f"in the annotations of task {self.name}, {error}; {advice}") from None
        keywords = [each.name for each in signature.parameters.values() if each.kind is each.KEYWORD_ONLY]
        argument = tuple_codec(fields)
        # A structure of one field has that field's bytes, but not its signature.
        encoded_as = fields[0] if len(fields) == 1 else argument
        names = TaskNames(text(self.name, "name"), encoded_as.signature.encode(), result.signature.encode())
        return _Interface(signature, keywords, argument, result, names)

    def _parameter_codec(self, parameter: inspect.Parameter, hints: dict[str, Any]) -> Codec:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"task {self.name} must name each of its parameters, but has {parameter}")
        if name in _SPAWN_OPTIONS and parameter.kind is not parameter.POSITIONAL_ONLY:
            raise TypeError(
                f"parameter {name} of task {self.name} has the name of one of spawn's own options; "
                "rename it, or make it positional-only by putting / after it"
            )
        if name not in hints:
            raise TypeError(f"parameter {name} of task {self.name} needs a type annotation")
        return self._codec(hints[name], f"parameter {name}")

    def _codec(self, annotation: Any, what: str) -> Codec:
        try:
            return codec_for(annotation)
        except TypeError as error:
            raise TypeError(f"{what} of task {self.name}: {error}") from None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<sluice.Task {self.name}>"

    def spawn(
        self,
        rt: Runtime,
        rank: int,
        /,
        *args: Any,
        after: After = (),
        label: str | None = None,
        priority: int = 0,
        gpu: int | None = None,
        **kwargs: Any,
    ) -> Future[R]:
        """Asks a rank to run the task with these arguments, which are encoded at once.

        Tasks of higher priority start first. With gpu, the task runs on that GPU of its rank; see task_stream.
        """
        if not hasattr(rt, "_memories"):
            raise TypeError(f"spawn takes the runtime, a rank and then the task's arguments, but first got {rt!r}")
        if self._replaced:
            raise InvalidError(f"a later definition has replaced task {self.name!r}; give each its own name=...")
        signature, keywords, argument, result, names = self._interface
        if kwargs or keywords or len(args) != len(signature.parameters):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        encoded = argument.encode(args)
        with Operation(rt) as o:
            options = o.options(after, label, priority=priority, gpu=gpu)
            target = int32(rank, "rank")
            return submit_future(o, result, lib.sluice_spawn, rt._id, names, target, encoded, len(encoded), options)

    def _run(self, rt: Runtime, encoded: bytes) -> bytes:
        _, keywords, argument, result, _ = self._interface
        values = argument.decode(encoded, rt)
        positional = len(values) - len(keywords)
        returned = self._function(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))
        try:
            return result.encode(returned)
        except TypeError as error:
            raise TypeError(f"the result of task {self.name} does not fit its return annotation: {error}") from None


@overload
def task(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(*, name: str | None = None, external: bool = False) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, *, name: str | None = None, external: bool = False) -> Any:
    """Makes a function a task, whose annotations give the encoding of its arguments and its result.

    Ranks find it by its name, which by default is the function's. Define it before sluice.init. An external task only
    declares one that other ranks define, perhaps in Go or C, and its body is never spawned.
    """
    if function is None:
        return functools.partial(task, name=name, external=external)
    made = Task(function, name)
    if external:
        return made
    earlier = _defined.get(made.name)
    if earlier is not None and _place(earlier) != _place(made):
        raise InvalidError(f"{_place(earlier)} is already the task {made.name!r}; use @sluice.task(name=...)")
    if open_runtimes and not _library.forked:
        _register(made)
    if earlier is not None:
        earlier._replaced = True
    _defined[made.name] = made
    return made


def _place(defined: Task[..., Any]) -> str:
    # A notebook defines a function again whenever its cell is run, and multiprocessing renames the main module.
    return f"{defined._function.__module__.replace('__mp_main__', '__main__')}.{defined._function.__qualname__}"


def register_tasks() -> None:
    """Tells the library of the tasks that it does not know yet."""
    for defined in list(_defined.values()):
        _register(defined)


def _register(defined: Task[..., Any]) -> None:
    names = defined._interface.names
    signatures = names.argument, names.result
    if defined.name not in _registered:
        entry = TaskFunction(functools.partial(_enter, defined.name))
        _registered[defined.name] = entry, signatures
        try:
            mark_definition(inspect.unwrap(defined._function).__code__)
            lib.sluice_register(
                names, *(ctypes.cast(each, ctypes.c_void_p).value for each in (lib.shim_run_task, entry))
            )
        except Error:
            del _registered[defined.name]
            raise
    elif _registered[defined.name][1] != signatures:
        raise InvalidError(f"task {defined.name!r} has been registered with other types; give this one a new name")


def _enter(name: str, runtime: int, argument: int, size: int, _: object) -> int:
    try:
        rt = this_thread.task_runtime = open_runtimes.get(runtime)
        if rt is None:
            raise InvalidError(f"task {name!r} is written in Python, but its runtime was not started by sluice.init")
        result = _defined[name]._run(rt, ctypes.string_at(argument, size) if size else b"")
        quick.sluice_task_return(result, len(result))
        return 0
    except BaseException as error:
        # The library passes on the class of only these errors, and only if one is the thread's last.
        ours = isinstance(error, Error) and error.code <= LimitError.code and not isinstance(error, TaskError)
        if ours and str(error) == quick.sluice_error_message().decode(errors="replace"):
            return typing.cast(Error, error).code
        return int(quick.sluice_task_fail(text(_describe(error), "the traceback")))
    finally:
        this_thread.task_runtime = None


def _describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    # The lines of a SyntaxError's place are indented and come first, and an exception's notes come last.
    headline = next(line for line in traceback.format_exception_only(error) if line[0] != " ").partition("\n")[0]
    return (
        f"{headline}\n{''.join(traceback.format_exception(type(error), error, frames))}".rstrip()
        if frames
        else headline
    )


def check_canceled() -> None:
    """In a task, raises the error with which a cancel or a verdict has asked it to stop. Long tasks call this."""
    quick.sluice_task_check()


def task_stream() -> int:
    """Returns the CUDA stream of a task that was spawned with gpu=. The task completes when the work on it has."""
    stream = ctypes.c_void_p()
    quick.sluice_task_stream(stream)
    return stream.value or 0
