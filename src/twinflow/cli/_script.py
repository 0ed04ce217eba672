"""Runs a script in this process, as `python SCRIPT ARGS` would.

`runpy` will not do: it takes `__main__` away again while the script's threads and exit hooks still need it.
"""

import builtins
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType


def run_as_main(script: str, source: bytes, arguments: Sequence[str]) -> str | int | None:
    """What to exit with. An exception is printed, with a traceback that starts at the script."""
    path = Path(script).absolute()
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(main).update(__file__=str(path), __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit as stop:
        return stop.code
    except BaseException as error:
        failure = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    else:
        return None
    sys.excepthook(type(failure), failure, failure.__traceback__)
    return 128 + signal.SIGINT if isinstance(failure, KeyboardInterrupt) else 1
