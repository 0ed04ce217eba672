"""A pytest plugin that fails the run if the body of a public function, method or property never ran.

python -m pytest -p tests.unreached

It needs Python 3.12, the whole suite and its servers. What only a child process runs does not count.
"""

import inspect
import sys
from importlib import import_module
from typing import Protocol

import pytest

_ran: set[tuple[str, int]] = set()


def _note(code, _):
    _ran.add((code.co_filename, code.co_firstlineno))
    return sys.monitoring.DISABLE  # So each function costs one call.


sys.monitoring.use_tool_id(sys.monitoring.PROFILER_ID, __name__)
sys.monitoring.register_callback(sys.monitoring.PROFILER_ID, sys.monitoring.events.PY_START, _note)
sys.monitoring.set_events(sys.monitoring.PROFILER_ID, sys.monitoring.events.PY_START)


def public_functions():
    """But for those of a protocol, and abstract ones, which have no behaviour."""
    from tests.test_manual import MODULES, is_ours, public_objects

    for module in map(import_module, MODULES):
        for value in filter(is_ours, public_objects(module).values()):
            bases = [base for base in getattr(value, "__mro__", ()) if is_ours(base) and Protocol not in base.__bases__]
            for found in [value, *(each for base in bases for name, each in vars(base).items() if name[0] != "_")]:
                function = inspect.unwrap(found.fget if isinstance(found, property) else found)
                if inspect.isfunction(function) and is_ours(function) and not hasattr(function, "__isabstractmethod__"):
                    yield function


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _ran.update(map(tuple, node.workeroutput["ran"]))


def pytest_sessionfinish(session):
    sys.monitoring.set_events(sys.monitoring.PROFILER_ID, 0)
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["ran"] = list(_ran)
        return
    codes = {function.__code__ for function in public_functions()}
    if names := sorted(each.co_qualname for each in codes if (each.co_filename, each.co_firstlineno) not in _ran):
        print(f"\nNo test ran these {len(names)} of {len(codes)} public members: {', '.join(names)}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
