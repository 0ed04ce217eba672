"""The two checks that a team runs on its own workflows."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from operator import itemgetter
from typing import Any, Required, Unpack

from attrs import evolve

import twinflow
from twinflow import dotnet
from twinflow.profiles import get_profile
from twinflow.testing._capture import capture_spans
from twinflow.testing._live import ALL_SPANS, Marker, as_recorded, everything
from twinflow.testing._play import Answerer, AnyWorkflow, Played, converse
from twinflow.testing._search import Mismatch, Search, SearchArguments, Trial, Verdict
from twinflow.traces import Span, diff, extract_facts
from twinflow.traces._compare import Comparer, compare_sessions
from twinflow.traces._values._equality import NEVER_IGNORED, Equality
from twinflow.traces._values._transcript import Role
from twinflow.traces._words import quoted

Source = AnyWorkflow | Callable[[], AnyWorkflow]
"""A workflow, or a function that builds one afresh for each input."""

_SHOWN = 5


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
    ignore: Iterable[str]
    """Fields to leave out, such as a clock's or a generated id. Each is the end of a dotted path."""
    compare_traces: bool
    compare_payloads: bool
    """Whether the messages between executors must be the same too, as they must by default."""


def assert_same_facts(workflow: Source, **arguments: Unpack[FactsArguments]) -> Verdict:
    """Check that a workflow does and tells the same under two profiles.

    Args:
        workflow: A built workflow of either API, or a function that builds one afresh for each input.
        **arguments: `inputs` is a Hypothesis strategy or a list. `profiles` are the two, `dotnet` and `python` by
            default. The others steer the search, as for `assert_alike`.

    Raises:
        ParityError: It does not. The message gives the smallest such input that was found.
    """
    return _facts_search(workflow, arguments).run()


async def assert_same_facts_async(workflow: Source, **arguments: Unpack[FactsArguments]) -> Verdict:
    """As `assert_same_facts`, with the workflow on the caller's event loop."""
    return await _facts_search(workflow, arguments).run_on(asyncio.get_running_loop())


def assert_alike(original: Source, rewrite: Source, **arguments: Unpack[PortArguments]) -> Verdict:
    """Check that a .NET-API workflow and its Python-API rewrite behave alike.

    They must agree in outcome, outputs, requests and custom events, and in all that `traces.diff` compares, such as
    the order of one call's messages and outputs.

    Args:
        original: A built workflow, or a function that builds one afresh for each input.
        rewrite: Likewise.
        **arguments: `inputs` is a Hypothesis strategy or a list. `translate` turns an input, answer, request or output
            of the original into the rewrite's form of it. `rename` gives the rewrite's id for each executor that has
            another, and `ignore` names fields to leave out. `compare_traces=False` compares only what the caller
            sees, and `compare_payloads=False` leaves out the messages between executors.

    Raises:
        ParityError: They differ. The message gives the smallest such input that was found.

    Example:
        ```python
        assert_alike(build_original, build_rewrite, inputs=strategies.integers())
        ```
    """
    return _port_search(original, rewrite, arguments).run()


async def assert_alike_async(original: Source, rewrite: Source, **arguments: Unpack[PortArguments]) -> Verdict:
    """As `assert_alike`, with the workflows on the caller's event loop."""
    return await _port_search(original, rewrite, arguments).run_on(asyncio.get_running_loop())


def _facts_search(workflow: Source, arguments: FactsArguments) -> Search:
    _refuse_unknown(arguments, FactsArguments)
    first, second = (get_profile(name).name for name in arguments.get("profiles", ("dotnet", "python")))
    names = (f"the {first} profile", f"the {second} profile")

    async def compare(case: Trial) -> Mismatch:
        answers, equality = case.answer_sheet(), Equality(live="both")
        options = {**ALL_SPANS, "enable_sensitive_data": False}
        one, one_spans = await _observe(workflow, first, case.input, answers.fill_in, options)
        other, other_spans = await _observe(workflow, second, case.input, answers.repeat(_same), options)
        one.custom_events = other.custom_events = []  # They are the workflow's own, whatever the profile.
        lines = list(_differences(one, other, names, _same, equality))
        if not one.events:
            return Mismatch(lines, 0, one.error, answers.given)
        comparison = diff(one_spans, other_spans, names=names)
        lines += [] if comparison.identical else comparison.lines()
        return Mismatch(lines, comparison.facts_compared, one.error, answers.given)

    agreed = f"The workflow tells the same facts under {first} and {second}"
    return Search(compare, agreed, f"The workflow differs under {first} and {second}", arguments["inputs"], arguments)


def _port_search(original: Source, rewrite: Source, arguments: PortArguments) -> Search:
    _refuse_unknown(arguments, PortArguments)
    names, translate = ("the .NET workflow", "the Python workflow"), arguments.get("translate", _same)
    roles: tuple[Role, ...] = ("received", "prompt", "sent") if arguments.get("compare_payloads", True) else ()
    ignore, rename = arguments.get("ignore", ()), arguments.get("rename", {})
    unmatched = Equality(ignore).never_ignored
    ignore = list(unmatched)

    async def compare(case: Trial) -> Mismatch:
        # One profile for both, so that a difference in the traces is one of behaviour.
        answers, equality, forms = case.answer_sheet(), Equality(ignore, live="both"), _Forms(translate)
        options = everything() if translate is _same else {**everything(), "redact": forms.note}
        one, one_spans = await _observe(original, "python", case.input, answers.fill_in, options)
        message, answer = translate(case.input), answers.repeat(translate)
        other, other_spans = await _observe(rewrite, "python", message, answer, everything())
        lines = list(_differences(one, other, names, translate, equality))
        lines = lines or list(_reordered(one, other, rename, translate, equality))
        compared = 0
        if arguments.get("compare_traces", True) and one.events and other.events:
            equality.other_form = None if translate is _same else forms.translated
            facts = extract_facts(one_spans, "python"), extract_facts(other_spans, "python")
            comparison = compare_sessions(*facts, Comparer(names, equality, roles), rename)
            if comparison.divergences:
                lines += list(evolve(comparison, not_compared=(), unchecked=(), notes=()).lines(asides=False))[1:]
            compared = comparison.facts_compared
        for name in equality.ignored:
            unmatched.pop(name, None)
        return Mismatch(lines, compared, one.error, answers.given)

    subject = "The .NET workflow and the Python workflow"
    notes = (NEVER_IGNORED.format(name) for name in ignore if name in unmatched)
    return Search(compare, f"{subject} behave alike", f"{subject} differ", arguments["inputs"], arguments, notes)


class _Forms:
    """Keeps what `translate` makes of each message, since a trace holds only its JSON."""

    def __init__(self, translate: Callable[[Any], Any]) -> None:
        self._translate = translate
        self._forms: dict[str, Any] = {}

    def note(self, kind: str, value: Any) -> Any:
        if kind in ("input", "content"):
            with suppress(Exception):  # It need not know the messages that stay inside the workflow.
                self._forms[repr(as_recorded(value))] = as_recorded(self._translate(deepcopy(value)))
        return Marker()(value)

    def translated(self, recorded: Any) -> Any:
        return self._forms.get(repr(recorded), recorded)


def _refuse_unknown(arguments: Mapping[str, Any], known: Any) -> None:
    names = known.__required_keys__ | known.__optional_keys__
    if unknown := arguments.keys() - names:
        raise TypeError(f"Unknown argument {min(unknown)!r}. The arguments are {', '.join(sorted(names))}.")
    if "inputs" not in arguments:
        raise TypeError("Pass inputs=, a Hypothesis strategy or a list of the workflow's inputs.")


def _same(value: Any) -> Any:
    return value


async def _observe(
    source: Source, profile: str, message: Any, answer: Answerer, options: dict[str, Any]
) -> tuple[Played, list[Span]]:
    with capture_spans(profile, **options) as capture:
        workflow = source() if callable(source) else source
        if not isinstance(workflow, twinflow.Workflow | dotnet.Workflow):
            raise TypeError(f"Pass a built workflow, or a function that returns one, not a {type(workflow).__name__}.")
        # A handler may change what it is given, and the other side must not see that.
        played = await converse(workflow, deepcopy(message), answer)
    return played, capture.spans


def _differences(
    one: Played, other: Played, names: tuple[str, str], translate: Callable[[Any], Any], equality: Equality
) -> Iterator[str]:
    if one.outcome != other.outcome:
        yield f"Outcome: {_ending(one)} in {names[0]}, but {_ending(other)} in {names[1]}."
    for noun, ours, theirs in (
        ("Output", map(translate, one.outputs), other.outputs),
        ("Request", map(translate, one.requests), other.requests),
        ("Event", one.custom_events, other.custom_events),
    ):
        left, right = _unmatched(ours, theirs, equality, translate if noun == "Event" else None)
        if one.error and other.error and not (left and right):
            continue  # In a failing superstep, one API lets more happen than the other.
        for name, extras in zip(names, (left, right), strict=True):
            yield from (f"{noun} only in {name}: {value!r}" for value in extras[:_SHOWN])
            if len(extras) > _SHOWN:
                yield f"... and {len(extras) - _SHOWN:,} more."
        if left and right and (found := equality.mismatch(as_recorded(left[0]), as_recorded(right[0]))):
            if found.path:
                yield "They first differ at {}: {} and {}.".format(found.place, *found.sides())
            if found.hint:
                yield found.hint


def _reordered(
    one: Played, other: Played, rename: Mapping[str, str], translate: Callable[[Any], Any], equality: Equality
) -> Iterator[str]:
    """One call's outputs have an order. Those of several have none that both APIs share."""
    calls: dict[tuple[str | None, int], tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for (executor, number), value in zip(one.output_calls, one.outputs, strict=True):
        calls[rename.get(executor or "", executor), number][0].append(translate(value))
    for call, value in zip(other.output_calls, other.outputs, strict=True):
        calls[call][1].append(value)
    for (executor, _), (ours, theirs) in calls.items():
        if len(ours) > 1 and not any(_unmatched(ours, theirs, equality, None)):
            moved = ((a, b) for a, b in zip(ours, theirs, strict=True) if any(_unmatched([a], [b], equality, None)))
            if pair := next(moved, None):
                yield f"The outputs of {quoted(executor)} come in another order: {pair[0]!r}, but {pair[1]!r}."


def _ending(played: Played) -> str:
    error = getattr(played.error, "InnerException", None) or played.error
    return f"failed ({error!r})" if error else str(played.outcome)


def _unmatched(
    ours: Iterable[Any], theirs: Iterable[Any], equality: Equality, translate: Callable[[Any], Any] | None
) -> tuple[list[Any], list[Any]]:
    """What each side has more of, in any order. With `translate`, a value of ours may be in either form."""

    def same(one: tuple[Any, Any], other: tuple[Any, Any]) -> bool:
        found = equality.mismatch(one[1], other[1])
        if found and translate:
            with suppress(Exception):
                found = equality.mismatch(as_recorded(translate(one[0])), other[1])
        # Where JSON does not hold all of a value, only Python's own equality can tell.
        return found is None or (found.flaw is not None and bool(one[0] == other[0]))

    sides = ([(value, as_recorded(value)) for value in side] for side in (ours, theirs))
    left, right = equality.pair_off(next(sides), next(sides), itemgetter(1), same)
    return [value for value, _ in left], [value for value, _ in right]
