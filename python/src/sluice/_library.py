"""Loads the library when it is first used, so that a program may import the package and then fork."""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import c_char_p, c_int, c_uint8, c_void_p, py_object
from typing import Any

from . import _guest
from ._errors import make_error
from ._header import FUNCTIONS, Value

NATIVE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_native")

# The functions that go through ctypes, with their result and their arguments. None of them blocks.
_OTHER_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "sluice_error_message": (c_char_p,),
    "sluice_exit_status": (c_int, c_int),
    "sluice_path_name": (c_char_p, c_uint8),
    "sluice_task_fail": (c_int, c_char_p),
    "shim_capsule_tensor": (c_void_p, py_object, c_int),
    "shim_exit_for_verdict": (None,),
    "shim_fail_at_exit": (None, c_int),
    "shim_handle_signals": (None, c_int),
    "shim_hide_from_collector": (py_object, py_object),
    "shim_new_capsule": (py_object, c_void_p, c_int, py_object),
    "shim_new_exporter_class": (py_object,),
    "shim_new_function": (py_object, c_char_p, c_void_p, c_char_p, c_int),
    "shim_set_error_maker": (None, py_object),
}

# native/calls.c takes a letter for the result: c for a sluice_code, n for a number, or v for none. A letter for
# each argument follows. A handle is a c_uint64, and a pointer is None, bytes or a ctypes object. Others are numbers.
_LETTERS = {"handle": "h", "ptr": "p", "double": "d"}
_FREQUENT_FUNCTIONS = {
    "sluice_at": "vpn",
    "sluice_value_free": "vp",
    "shim_address": "np",
    "shim_queue_barrier": "nhppnd",
}


class Library:
    """The C functions, as attributes. Those that return a sluice_code raise its exception instead."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        load()
        return object.__getattribute__(self, name)


lib = Library()
"""Its functions release the GIL."""
quick = Library()
"""Its functions keep the GIL, which could take milliseconds to get back. Use it only for calls that cannot block."""

loaded = False
forked = False
"""Whether this process was forked after the load. Clean-up must then leave the library alone."""
exiting = False
"""Whether the exit handler has run, after which finalizers have nothing left to do."""
_loading = threading.RLock()


def load() -> None:
    """Loads the library, unless that has been done."""
    global loaded
    with _loading:
        if loaded:
            return
        path = os.path.join(NATIVE, "shim.so")
        if not os.path.exists(path):
            raise ImportError(f"{path} is missing; install sluice-dma with pip, or run python/develop in a checkout")
        releasing, keeping = ctypes.CDLL(path), ctypes.PyDLL(path)
        for name, (result, *arguments) in _OTHER_FUNCTIONS.items():
            function = keeping[name]
            function.restype, function.argtypes = result, arguments
            setattr(quick, name, function)
        quick.shim_set_error_maker(make_error)
        for name, kinds in _FREQUENT_FUNCTIONS.items():
            setattr(quick, name, quick.shim_new_function(name.encode(), keeping[name], kinds.encode(), False))
        for short_name, words in FUNCTIONS.items():
            name, kinds = "sluice_" + short_name, "c" + "".join(_LETTERS.get(word, "n") for word in words.split())
            for functions in lib, quick:
                function = quick.shim_new_function(name.encode(), keeping[name], kinds.encode(), functions is lib)
                setattr(functions, name, function)
        for name in "shim_begin_exit", "shim_flush_barriers", "shim_on_report", "shim_run_task":
            setattr(lib, name, releasing[name])
        quick.shim_handle_signals(threading.current_thread() is threading.main_thread())
        loaded = True
        del Library.__getattr__  # It slows the lookup of every attribute.
        _guest.install(releasing)


# Unlike ctypes.string_at, this takes a size of 2 GiB or more.
_copy_bytes = ctypes.PYFUNCTYPE(py_object, c_void_p, ctypes.c_ssize_t)(("PyBytes_FromStringAndSize", ctypes.pythonapi))


def take_bytes(function: Any, *arguments: object) -> bytes:
    """Calls a function whose last argument is a sluice_value to fill, and returns that value's bytes."""
    value = Value()
    try:
        function(*arguments, value)
        return bytes(_copy_bytes(value.data, value.size))
    finally:
        quick.sluice_value_free(value)


def _note_fork() -> None:
    global forked, _loading
    forked, _loading = loaded, threading.RLock()


os.register_at_fork(after_in_child=_note_fork)
