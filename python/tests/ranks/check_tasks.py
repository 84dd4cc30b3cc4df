from __future__ import annotations

import pickle
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest

import sluice

kept = []


@sluice.task
def fibonacci(n: int) -> int:
    if n < 2:
        return n
    rt = sluice.current()
    halves = [fibonacci.spawn(rt, (rt.rank + i) % rt.size, n - i) for i in (1, 2)]
    return sum(half.result() for half in halves)


@sluice.task(name="grow")
def scale(box: Box, factor: float = 2, *, note: str = "") -> Box:
    return Box(box.width * factor, [*box.notes, note])


@sluice.task(name="grow", external=True)
def scale_with_other_types(box: int) -> int: ...


@sluice.task(external=True)
def defined_nowhere() -> None: ...


@dataclass
class Box:
    width: float
    notes: list[str]


@sluice.task
def fail(how: str) -> int:
    if how == "divide":
        return 1 // 0
    if how == "sluice":
        sluice.current().alloc(-1, "int8")
    if how == "timeout":
        sluice.current().user_event().wait(0)
    if how == "syntax":
        compile("1 +", "text", "eval")
    if how == "note":
        error = KeyError("the key")
        error.__notes__ = ["a note"]
        raise error
    if how == "close":
        sluice.current().close()
    if how == "exit":
        sys.exit(3)
    return "not a number"


@sluice.task
def keep_row(region: sluice.Region) -> None:
    kept.append(np.asarray(region[1]))


@sluice.task
def run_until_canceled(running: sluice.UserEvent):
    running.trigger()
    while True:
        sluice.check_canceled()
        time.sleep(0.001)


def test_tasks_spawn_tasks(rt, right):
    assert fibonacci.spawn(rt, right, 7, priority=1).result() == 13


def test_arguments_bind_as_in_a_call(rt, right):
    assert scale.spawn(rt, right, Box(1, [])).result() == scale(Box(1, [])) == Box(2, [""])
    assert scale.spawn(rt, right, note="n", factor=3, box=Box(1, ["m"])).result() == Box(3, ["m", "n"])
    with pytest.raises(TypeError, match="box"):
        scale.spawn(rt, right)


def test_a_parameter_cannot_pass_for_an_option_of_spawn(rt):
    def by_keyword(label: str = "") -> None: ...

    with pytest.raises(TypeError, match=r"parameter label of task by_keyword.*positional-only"):
        sluice.task(by_keyword)

    @sluice.task
    def by_position(label: str, /) -> str:
        return label

    assert by_position.spawn(rt, rt.rank, "argument", label="option").result() == "argument"


def test_a_replaced_task_does_not_run_its_successor(rt):
    def multiplier(factor):
        @sluice.task
        def times(n: int) -> int:
            return factor * n

        return times

    double, triple = multiplier(2), multiplier(3)
    assert triple.spawn(rt, rt.rank, 1).result() == 3
    with pytest.raises(sluice.InvalidError, match="replaced"):
        double.spawn(rt, rt.rank, 1)


def test_a_bad_annotation_names_its_task(rt):
    class Local: ...

    def optional(n: int | None) -> None: ...
    def local(value: Local) -> None: ...

    with pytest.raises(TypeError, match=r"parameter n of task optional: .* has no encoding"):
        sluice.task(optional)
    with pytest.raises(NameError, match=r"task local, name 'Local'.*top level"):
        sluice.task(local)


def test_an_exception_comes_with_its_traceback(rt, right):
    with pytest.raises(
        sluice.TaskError, match=r"(?s)ZeroDivisionError.*check_tasks.py.*return 1 // 0.*at \S*check_tasks.py"
    ):
        fail.spawn(rt, right, "divide").result()


@pytest.mark.parametrize(
    ("how", "kind", "text"),
    [
        ("sluice", sluice.InvalidError, "negative"),
        ("timeout", sluice.TaskError, r"(?s)TimeoutError.*Traceback.*wait\(0\)"),
        ("syntax", sluice.TaskError, r"^.*: SyntaxError"),
        ("note", sluice.TaskError, r"^.*: KeyError: 'the key'"),
        ("close", sluice.TaskError, "cannot close"),
        ("exit", sluice.TaskError, "SystemExit"),
        ("result", sluice.TaskError, "return annotation"),
    ],
)
def test_other_failures(rt, right, how, kind, text):
    with pytest.raises(kind, match=text):
        fail.spawn(rt, right, how).result()


def test_a_rank_must_have_the_task_with_the_same_types(rt, right):
    for future in defined_nowhere.spawn(rt, right), scale_with_other_types.spawn(rt, right, 1):
        with pytest.raises(sluice.MismatchError):
            future.result()


def test_an_array_that_a_task_made_keeps_its_region(rt, right):
    with rt.alloc((2, 100_000), "int32") as own:
        rt.fill(own, 7).wait()
        keep_row.spawn(rt, right, rt.world.all_gather_value(own)[right]).wait()
        rt.world.barrier().wait()
    with rt.alloc((2, 100_000), "int32"):
        assert (kept.pop() == 7).all()


def test_a_running_task_can_be_canceled(rt, right):
    running = rt.user_event()
    future = run_until_canceled.spawn(rt, right, running)
    running.wait()
    with pytest.raises(sluice.TimeoutError):
        future.result(timeout=0.01)
    future.cancel().wait()
    with pytest.raises(sluice.CanceledError):
        future.result()


def test_a_future_travels_as_its_event(rt, right):
    future = fibonacci.spawn(rt, right, 1)
    assert type(pickle.loads(pickle.dumps(future))) is sluice.Event
    rt.wait(rt.world.all_gather_value(future))
    assert future.done()
