"""Joins the Python interpreter to what the library does about a verdict."""

import ctypes


def install(library: ctypes.CDLL) -> None:
    """Is called once, when the library has been loaded. It resolves the symbols of the shim and of libsluice."""
