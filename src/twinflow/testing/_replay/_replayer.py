"""Replays each session of a recording in turn, and compares it as `diff` does."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import twinflow
from twinflow import dotnet
from twinflow.testing._capture import SpanCapture
from twinflow.testing._play import AnyWorkflow
from twinflow.testing._replay._agents import AGENT_INTERCEPTOR
from twinflow.testing._replay._callers import DotnetReplayCaller, PythonReplayCaller, ReplayCaller
from twinflow.testing._replay._coverage import Coverage
from twinflow.testing._replay._engine import build_span, directing, graph_of
from twinflow.testing._replay._recording import CannotReplayError, Cast
from twinflow.testing._replay._session import SessionReplay
from twinflow.traces import Difference, Session, extract_facts
from twinflow.traces._compare import Comparer
from twinflow.traces._compare._stories import Story
from twinflow.traces._values._payloads import Unreadable
from twinflow.traces._values._transcript import Payload
from twinflow.traces._words import quoted

_PACKAGE = Path(twinflow.__file__).parent
_CHANGED = Unreadable("was changed after it was yielded, and the caller gets the changed value. Yield a copy")
_LOOKALIKES = (
    "the trace does not show {}, which have the same fields. Give them one that tells them apart and record again, or "
    "pass --allow-unseen {}"
)


class Replayer:
    def __init__(
        self, workflow: AnyWorkflow, cast: Cast, comparer: Comparer, capture: SpanCapture, timeout: float
    ) -> None:
        self._workflow, self._cast, self._comparer, self._capture = workflow, cast, comparer, capture
        self._timeout = timeout
        self._graph = graph_of(workflow)
        self._build = build_span(self._graph)
        self.coverage = Coverage()
        self.unrun_tools: set[tuple[str, str]] = set()

    async def replay(self, recorded: Session, number: int | None, rename: Mapping[str, str]) -> None:
        story = Story([recorded], rename)
        if not self._begins_at_start(story) and (loss := self._comparer.loss_in(story)):
            self._comparer.skip(story, number, loss)
            return
        session, caller = SessionReplay(story, self._cast), self._caller()
        self._capture.clear()
        try:
            with directing(session), AGENT_INTERCEPTOR.speaking(session.speak):
                async with asyncio.timeout(self._timeout):
                    await session.play(caller)
        except CannotReplayError as obstacle:
            self._comparer.skip(story, number, str(obstacle))
            return
        except TimeoutError:
            words = f"the session was stopped after {self._timeout:g} s"
            self._comparer.add_difference(story, number, Difference("behaviour", "outcome", None, words))
            return
        finally:
            await caller.close()
        replayed = self._replayed()
        if replayed is None:
            words = f"the workflow did not start: {_described(caller.error)}"
            self._comparer.add_difference(story, number, Difference("behaviour", "outcome", None, words))
            return
        self.unrun_tools |= session.unrun_tools
        for gap in session.gaps:
            self._comparer.leave_out(gap)
        live = Story([replayed], {}, self._cast.api)
        self._add_what_spans_lack(story, live, caller)
        error = _described(caller.error) if caller.error else ""
        self._comparer.their_types, doubts = session.class_names(), []
        for executor, classes in session.unseen_classes().items():
            which = f"whether an output of {quoted(executor)} is {' or '.join(cls.__name__ for cls in classes)}"
            if executor in self._comparer.allowed_unseen:
                self._comparer.leave_out(f"The trace does not show {which}.")
            else:
                doubts.append(_LOOKALIKES.format(which, executor))
        if self._comparer.add(story, live, number, session.differences, their_error=error, doubts=doubts):
            self.coverage.add(
                replayed, [*(e.executor for e in live.transcript.of("output")), *(name for name, _ in caller.outputs)]
            )

    def _begins_at_start(self, story: Story) -> bool:
        return {story.name(entry.executor) for entry in story.transcript.of("input")} == {self._graph.start}

    def _caller(self) -> ReplayCaller:
        if isinstance(self._workflow, dotnet.Workflow):
            return DotnetReplayCaller(
                self._workflow, self._cast.as_recorded, dotnet.TurnToken in self._cast.input_types
            )
        return PythonReplayCaller(self._workflow, self._cast.as_recorded)

    def _replayed(self) -> Session | None:
        """A handler may run workflows of its own, and those begin later."""
        return next(iter(extract_facts([self._build, *self._capture.spans], "python").sessions), None)

    def _add_what_spans_lack(self, recorded: Story, live: Story, caller: ReplayCaller) -> None:
        """The Python API's requests and the .NET API's yields are in no span, but the caller sees them."""
        transcript, as_recorded = live.transcript, self._cast.as_recorded
        seen = self._graph.nodes.keys() - transcript.agents
        outputs: dict[str, list[Payload]] = defaultdict(list)
        for name, value in caller.outputs:
            if name in seen:
                outputs[name].append(Payload("output", name, value))
        for name, given in outputs.items():
            written = [entry for entry in transcript.of("output") if entry.executor == name]
            for entry, final in zip(written, given, strict=True) if len(written) == len(given) else ():
                if self._has_changed(entry.value, final.value):
                    final.value = final.value if _shows_final_outputs(recorded, name) else _CHANGED
                    entry.value, entry.text = final.value, None
        if self._cast.api == "python":
            transcript.entries += [Payload("asked", r.executor, as_recorded(r.data)) for r in caller.requests]
            return
        transcript.may_yield -= seen
        transcript.entries = [e for e in transcript.entries if not (e.role == "output" and e.executor in seen)]
        transcript.entries += [entry for given in outputs.values() for entry in given]

    def _has_changed(self, written: Any, final: Any) -> bool:
        """A span holds an output as it was yielded, and the caller holds the object itself."""
        return (
            written != final and (found := self._cast.equality.mismatch(written, final)) is not None and not found.flaw
        )


def _shows_final_outputs(recorded: Story, executor: str) -> bool:
    """Whether its outputs are return values that no other executor was given, and so could change."""
    calls = [
        e.handling for e in recorded.transcript.of("output") if e.handling and recorded.name(e.executor) == executor
    ]
    return recorded.transcript.api == "dotnet" and not any(message.receivers for call in calls for message in call.sent)


def _described(error: BaseException | None) -> str:
    """The exception, and the innermost line of the user's code that it came through."""
    if error is None:
        return "it ignored the input"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not Path(f.filename).is_relative_to(_PACKAGE)]
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(Path.cwd())] or frames
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return ": ".join(filter(None, [type(error).__name__, str(error)[:300]])) + place
