"""Finds the workflow that MODULE:WORKFLOW names."""

import inspect
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import twinflow
from twinflow import dotnet
from twinflow.cli._terminal import echo_traceback
from twinflow.cli._trace_options import BadInput


def load_workflow(target: str) -> twinflow.Workflow | dotnet.Workflow:
    workflow = load_named(target)
    if not isinstance(workflow, twinflow.Workflow | dotnet.Workflow):
        if type(workflow).__module__.startswith("agent_framework._workflows"):
            raise BadInput(f"{target} is built with agent_framework. Import the workflow's names from twinflow.")
        raise BadInput(
            f"{target} gives a {type(workflow).__name__}. Name a built workflow, or a function that returns one."
        )
    return workflow


def load_named(target: str) -> object:
    """The object, or what it returns if it is a function. Any failure is `BadInput`, since exit code 1 is a run's."""
    try:
        return _load(target)
    except BadInput:
        raise
    except Exception as error:
        echo_traceback(error)
        raise BadInput(f"{target} could not be loaded: {type(error).__name__}.") from None


def _load(target: str) -> object:
    module_name, _, name = target.rpartition(":")
    if not all(part.isidentifier() for part in f"{module_name}.{name}".split(".")) or module_name.endswith(".py"):
        raise BadInput(
            f"{target!r} is not MODULE:WORKFLOW. For `workflow` in shop/orders.py, pass shop.orders:workflow."
        )
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise BadInput(f"There is no module {module_name!r}. Run this in its directory, or install it.") from None
    try:
        found: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise BadInput(f"The module {module_name!r} has nothing called {name!r}. Check the spelling.") from None
    if not callable(found):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise BadInput(f"{target} is called with no arguments, and is {error}. Give it a default.") from None
    return found()
