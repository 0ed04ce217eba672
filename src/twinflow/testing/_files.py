"""Reads JSON Lines files of scenarios and of recordings."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinflow.testing._format import Api, Json, ScenarioError, runs_under, validate_scenario


def read_scenarios(path: str | os.PathLike[str], api: Api | None = None) -> list[Json]:
    """The file's scenarios, all validated. With `api`, those marked for the other API alone are left out."""
    scenarios = read_by_key(path, "id", lambda line: validate_scenario(line, api)).values()
    return [scenario for scenario in scenarios if api is None or runs_under(scenario, api)]


def read_by_key(path: str | os.PathLike[str], key: str, validate: Callable[[Any], Json]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for number, line in enumerate(_read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            item = validate(_parse(line))
            if found.setdefault(item[key], item) is not item:
                raise ScenarioError(f"{key} is {item[key]!r}, as on an earlier line. Give each its own.")
        except ScenarioError as error:
            raise ScenarioError(f"{path}, line {number}: {error}") from None
    if not found:
        raise ScenarioError(f"{path} is empty. It should hold one JSON object on each line.")
    return found


def _read_text(path: str | os.PathLike[str]) -> str:
    try:
        data = Path(path).read_bytes()
        # PowerShell's `>` writes UTF-16.
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ScenarioError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ScenarioError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def _parse(line: str) -> Any:
    try:
        return json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"{error.msg}, column {error.colno}"
    except ScenarioError:
        raise
    except (RecursionError, ValueError):
        problem = "it is nested too deeply, or a number is too long"
    raise ScenarioError(f"this is not JSON ({problem}). Write one whole object on each line.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ScenarioError(f"the field {key!r} appears twice in one object. Keep one.")
        found[key] = value
    return found
