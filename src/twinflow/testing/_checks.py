"""The two checks that a team runs on its own workflows."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, Required, Unpack

import twinflow
from twinflow import dotnet
from twinflow.profiles import get_profile
from twinflow.testing._capture import capture_spans
from twinflow.testing._format import OPTIONS
from twinflow.testing._play import Answerer, AnyWorkflow, Played, converse
from twinflow.testing._search import Case, Finding, Search, SearchArguments, Verdict
from twinflow.traces import Span, diff

Source = AnyWorkflow | Callable[[], AnyWorkflow]
"""A workflow, or a function that builds one afresh for each input."""

_SHOWN = 5
_ALL_SPANS: dict[str, Any] = {option: False for option in OPTIONS.values() if option.startswith("disable")}


class FactsArguments(SearchArguments, total=False):
    inputs: Required[Any]
    """A Hypothesis strategy, or a list."""
    profiles: tuple[str, str]


class PortArguments(SearchArguments, total=False):
    inputs: Required[Any]
    translate: Callable[[Any], Any]
    """Turns an input, answer, request or output of the .NET side into the Python side's form of it."""
    rename: Mapping[str, str]
    """The Python side's id for each executor whose id differs."""
    compare_traces: bool


def assert_same_facts(workflow: Source, **arguments: Unpack[FactsArguments]) -> Verdict:
    """Check that a workflow does and tells the same under two profiles, `dotnet` and `python` by default.

    Raises `ParityError` with the smallest input found on which it does not.
    """
    return _facts_search(workflow, arguments).run()


async def assert_same_facts_async(workflow: Source, **arguments: Unpack[FactsArguments]) -> Verdict:
    """As `assert_same_facts`, with the workflow on the caller's event loop."""
    return await _facts_search(workflow, arguments).run_on(asyncio.get_running_loop())


def assert_alike(original: Source, rewrite: Source, **arguments: Unpack[PortArguments]) -> Verdict:
    """Check that a .NET-API workflow and its Python-API rewrite agree in outputs, requests, outcome and traces.

    Raises `ParityError` with the smallest input found on which they do not.
    """
    return _port_search(original, rewrite, arguments).run()


async def assert_alike_async(original: Source, rewrite: Source, **arguments: Unpack[PortArguments]) -> Verdict:
    """As `assert_alike`, with the workflows on the caller's event loop."""
    return await _port_search(original, rewrite, arguments).run_on(asyncio.get_running_loop())


def _facts_search(workflow: Source, arguments: FactsArguments) -> Search:
    _refuse_unknown(arguments, FactsArguments)
    first, second = (get_profile(name).name for name in arguments.get("profiles", ("dotnet", "python")))
    names = (f"the {first} profile", f"the {second} profile")

    async def compare(case: Case) -> Finding:
        answers = case.answer_sheet()
        one, one_spans = await _observe(workflow, first, case.input, answers.fill_in)
        other, other_spans = await _observe(workflow, second, case.input, answers.repeat(_same))
        lines = list(_differences(one, other, names, _same))
        if not one.events:
            return Finding(lines, 0, one.error, answers.given)
        comparison = diff(one_spans, other_spans, names=names)
        lines += [] if comparison.identical else comparison.lines()
        return Finding(lines, comparison.facts_compared, one.error, answers.given)

    agreed = f"The workflow tells the same facts under {first} and {second}"
    return Search(compare, agreed, f"The workflow differs under {first} and {second}", arguments["inputs"], arguments)


def _port_search(original: Source, rewrite: Source, arguments: PortArguments) -> Search:
    _refuse_unknown(arguments, PortArguments)
    names, translate = ("the .NET workflow", "the Python workflow"), arguments.get("translate", _same)

    async def compare(case: Case) -> Finding:
        # One profile for both, so that a difference in the traces is one of behaviour.
        answers = case.answer_sheet()
        one, one_spans = await _observe(original, "python", case.input, answers.fill_in)
        other, other_spans = await _observe(rewrite, "python", translate(case.input), answers.repeat(translate))
        lines = list(_differences(one, other, names, translate))
        if not (arguments.get("compare_traces", True) and one.events and other.events):
            return Finding(lines, 0, one.error, answers.given)
        comparison = diff(one_spans, other_spans, names=names, rename=arguments.get("rename"))
        lines += [] if comparison.alike else list(comparison.lines())[1:]
        return Finding(lines, comparison.facts_compared, one.error, answers.given)

    subject = "The .NET workflow and the Python workflow"
    return Search(compare, f"{subject} behave alike", f"{subject} differ", arguments["inputs"], arguments)


def _refuse_unknown(arguments: Mapping[str, Any], known: Any) -> None:
    names = known.__required_keys__ | known.__optional_keys__
    if unknown := arguments.keys() - names:
        raise TypeError(f"Unknown argument {min(unknown)!r}. The arguments are {', '.join(sorted(names))}.")
    if "inputs" not in arguments:
        raise TypeError("Pass inputs=, a Hypothesis strategy or a list of the workflow's inputs.")


def _same(value: Any) -> Any:
    return value


async def _observe(source: Source, profile: str, message: Any, answer: Answerer) -> tuple[Played, list[Span]]:
    with capture_spans(profile, **_ALL_SPANS) as capture:
        workflow = source() if callable(source) else source
        if not isinstance(workflow, twinflow.Workflow | dotnet.Workflow):
            raise TypeError(f"Pass a built workflow, or a function that returns one, not a {type(workflow).__name__}.")
        # A handler may change what it is given, and the other side must not see that.
        played = await converse(workflow, deepcopy(message), answer)
    return played, capture.spans


def _differences(one: Played, other: Played, names: tuple[str, str], translate: Callable[[Any], Any]) -> Iterator[str]:
    if one.outcome != other.outcome:
        yield f"Outcome: {_ending(one)} in {names[0]}, but {_ending(other)} in {names[1]}."
    if one.error and other.error:
        return  # What else happens in a failing superstep differs between the APIs.
    for noun, ours, theirs in (("Output", one.outputs, other.outputs), ("Request", one.requests, other.requests)):
        for name, extras in zip(names, _unmatched([translate(value) for value in ours], theirs), strict=True):
            yield from (f"{noun} only in {name}: {value!r}" for value in extras[:_SHOWN])
            if len(extras) > _SHOWN:
                yield f"... and {len(extras) - _SHOWN:,} more."


def _ending(played: Played) -> str:
    error = getattr(played.error, "InnerException", None) or played.error
    return f"failed ({error!r})" if error else str(played.outcome)


def _unmatched(ours: Sequence[Any], theirs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """What each side has more of, in any order. Values that cannot be hashed take the slow way."""
    with suppress(TypeError):
        one, other = Counter(ours), Counter(theirs)
        return list((one - other).elements()), list((other - one).elements())
    only_ours, only_theirs = [], list(theirs)
    for value in ours:
        try:
            only_theirs.remove(value)
        except ValueError:
            only_ours.append(value)
    return only_ours, only_theirs
