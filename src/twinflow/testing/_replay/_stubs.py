"""Plays an executor from the recording: it sends and yields what it did then."""

from typing import Any

from twinflow import dotnet
from twinflow.testing._replay._engine import Scene
from twinflow.testing._replay._recording import Recording
from twinflow.traces import Handling, Message
from twinflow.traces._facts._type_names import TURN_TOKEN, bare
from twinflow.traces._values._payloads import decode
from twinflow.traces._values._transcript import Payload
from twinflow.traces._words import quoted

_MAX_TRIED = 50


class Stubs:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._api = recording, recording.cast.api
        self._crosses_apis = recording.story.transcript.api not in (None, self._api)
        self._unplayed = {executor: list(recording.handlings[executor]) for executor in recording.cast.stubs}
        self._played_whole: set[tuple[str, int]] = set()
        self._in_turn: dict[str, list[Handling]] = {}

    def begin_turn(self, executor: str, *, is_retry: bool) -> None:
        """A turn that is tried again plays the same calls."""
        if (played := self._in_turn.pop(executor, None)) and is_retry:
            self._unplayed[executor][:0] = played
            self._played_whole = {key for key in self._played_whole if key[0] != executor}

    async def play(self, scene: Scene) -> None:
        recording, name = self._recording, f"the stub {quoted(scene.executor)}"
        for handling in self._take(scene):
            if handling.asked or (handling.is_port and not handling.is_ignored_by_port):
                advice = "Do not stub it, since its answers come from the recording anyway"
                raise recording.stop(f"{name} asked a question, which a stub cannot do. {advice}")
            if handling.input is None or any(message.content is None for message in handling.sent):
                raise recording.stop(f"the payloads of {name} are left out of the trace")
            for message in handling.sent:
                await self._send(scene, message, f"a message of {name}")
            for entry in recording.entries[handling]:
                if entry.role == "output":
                    await scene.output(recording.typed(entry, [Any], f"an output of {name}"))
            if handling.failed:
                failure = handling.run.failure
                error = type(bare((failure and failure.error_type) or "RuntimeError"), (Exception,), {})
                raise error(f"As recorded, {name} fails here.")

    async def _send(self, scene: Scene, message: Message, what: str) -> None:
        if message.is_turn_token:
            if self._api == "dotnet":
                await scene.send(dotnet.TurnToken(), None)
        elif message.routings or message.receivers or not self._crosses_apis:
            # A message that nobody took then need not fit anybody now.
            types = [*scene.receivers_types(), *([] if message.receivers else [Any])] or [Any]
            entry = Payload("sent", scene.executor, decode(message.content or ""))
            target = message.named_target and self._recording.story.name(message.named_target)
            await scene.send(self._recording.typed(entry, types, what, message.type), target)

    def _take(self, scene: Scene) -> list[Handling]:
        """The recorded calls that this one stands for. A join's list, or an agent's reply, is several under .NET."""
        unplayed = self._unplayed[scene.executor]
        if not unplayed or (scene.executor, scene.step) in self._played_whole:
            return []
        first = unplayed[0]
        if self._crosses_apis and _comes_in_parts(first):
            self._played_whole.add((scene.executor, scene.step))
            taken = [handling for handling in unplayed if (handling.run, handling.step) == (first.run, first.step)]
        elif len(unplayed) > 1:
            given, equality = self._recording.cast.as_recorded(scene.value), self._recording.cast.equality
            same = (h for h in unplayed[:_MAX_TRIED] if h.input and not equality.mismatch(decode(h.input), given))
            taken = [next(same, first)]
        else:
            taken = [first]
        for handling in taken:
            unplayed.remove(handling)
        self._in_turn.setdefault(scene.executor, []).extend(taken)
        return taken


def _comes_in_parts(handling: Handling) -> bool:
    from_agent = any(message.sender and message.sender.is_agent for message in handling.inputs)
    is_joined = handling.release is not None or len(handling.inputs) > 1
    return from_agent or is_joined or bare(handling.message_type or "") == TURN_TOKEN
