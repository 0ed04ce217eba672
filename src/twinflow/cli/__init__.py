"""The `twinflow` command. Each subcommand is the `command` of the public module of its name."""

import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from twinflow import __version__

__all__ = ["main"]

# The order of the help. Any other command comes after these.
_FIRST = (
    "demo",
    "run",
    "check",
    "translate",
    "diff",
    "replay",
    "scaffold",
    "explain",
    "view",
    "stats",
    "profiles",
    "queries",
    "record",
    "sessions",
    "worker",
)


def _commands() -> list[str]:
    found = {module.name for module in iter_modules(__path__) if not module.name.startswith("_")}
    return [name for name in _FIRST if name in found] + sorted(found.difference(_FIRST))


class _LazyGroup(click.Group):
    """Imports a subcommand only when it is used, so that each starts quickly."""

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        # On Windows click expands wildcards, ~ and variables. The trace tools want that; a script's arguments do not.
        keywords.setdefault("windows_expand_args", sys.argv[1:2] != ["run"])
        return super().main(*arguments, **keywords)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _commands()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _commands():
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup)
@click.version_option(__version__, prog_name="twinflow")
def main() -> None:
    """Run workflows with tracing, and work with their traces."""
