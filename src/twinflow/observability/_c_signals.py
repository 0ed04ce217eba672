"""What the `signal` module allows on the main thread alone, done from any thread through Python's stable C API."""

import ctypes
from collections.abc import Callable
from typing import Any

DEFAULT = None
"""The address of the default action."""


def _function(name: str, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((name, ctypes.pythonapi))


def handler_address(number: int) -> int | None:
    """The signal's handler as the operating system knows it."""
    address: int | None = _function("PyOS_getsig", ctypes.c_int)(number)
    return address


def set_handler_address(number: int, address: int | None) -> None:
    _function("PyOS_setsig", ctypes.c_int, ctypes.c_void_p)(number, address)


def relay_address() -> int | None:
    """A handler that does what Python's own does, but has another address. So one can tell if it has been replaced."""
    return ctypes.cast(ctypes.pythonapi.PyErr_SetInterruptEx, ctypes.c_void_p).value


class MainThreadCall:
    """Has the main thread call `action` before its next instruction. Keep this object for as long as the process."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def request(self) -> None:
        # A pending call is a C function and its argument. This function calls `__bool__`, and passes on exceptions.
        _function("Py_AddPendingCall", ctypes.c_void_p, ctypes.py_object)(ctypes.pythonapi.PyObject_IsTrue, self)

    def __bool__(self) -> bool:
        self._action()
        return False
