"""The test host: the local one, with every turn and outcome sent through JSON text, and turns in another order."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from math import inf
from random import Random
from typing import Any

from twinflow._core.messages import Message
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn
from twinflow._core.wire import Wire
from twinflow._local.scheduler import SCHEDULER, Scheduler, play_turns

Entry = str | tuple[str, str | None]
"""An executor's id, or that and the id of the executor whose message it handles."""


def shuffled_turns(seed: int = 0) -> AbstractContextManager[None]:
    """Runs that start in this block start and commit each superstep's turns in a random order."""
    random = Random(seed)

    async def shuffle(turns: list[Turn], stage: Stage) -> None:
        random.shuffle(turns)
        await play_turns(turns, stage)

    return _over_the_wire(shuffle)


def ordered_turns(order: Iterable[Entry]) -> AbstractContextManager[None]:
    """Runs that start in this block handle their messages one at a time, in this order, within each superstep.

    The order has an entry for each message handled. Messages that it leaves out come last in their superstep.
    """
    return _over_the_wire(_Order(order).follow)


@contextmanager
def _over_the_wire(scheduler: Scheduler) -> Iterator[None]:
    async def play(turns: list[Turn], stage: Stage) -> None:
        wire = Wire(stage.graph, stage.codec)
        originals = {wire.load_turn(_through_text(wire.dump_turn(turn))): turn for turn in turns}
        copies = list(originals)
        for copy, turn in originals.items():
            copy.steps = turn.steps
        try:
            await scheduler(copies, stage)
        finally:
            turns[:] = [originals[copy] for copy in copies]
            for copy, turn in zip(copies, turns, strict=True):
                wire.load_outcome(_through_text(wire.dump_outcome(copy)), turn)
                turn.is_finished, turn.steps = copy.is_finished, copy.steps
                if copy.extras is not None:
                    turn.more().owed = copy.extras.owed

    token = SCHEDULER.set(play)
    try:
        yield
    finally:
        SCHEDULER.reset(token)


def _through_text(data: Any) -> Any:
    return json.loads(json.dumps(data, allow_nan=False))


class _Order:
    def __init__(self, order: Iterable[Entry]) -> None:
        self._places = defaultdict[tuple[str, str | None], deque[int]](deque)
        for place, entry in enumerate(order):
            self._places[(entry, None) if isinstance(entry, str) else entry].append(place)

    def _take_place(self, turn: Turn, message: Message) -> float:
        places = self._places[turn.executor_id, message.source] or self._places[turn.executor_id, None]
        return places.popleft() if places else inf

    async def follow(self, turns: list[Turn], stage: Stage) -> None:
        queue = [(self._take_place(turn, message), turn, message) for turn in turns for message in turn.inbox]
        queue.sort(key=lambda item: item[0])
        senders: dict[Turn, None] = {}
        try:
            for (turn, is_listed), items in groupby(queue, lambda item: (item[1], item[0] < inf)):
                is_cancelled = stage.failure is not None and stage.graph.rules.cancels_siblings and not is_listed
                if turn.failure is None and not is_cancelled:
                    turn.inbox = [message for _, _, message in items]
                    await play_turns([turn], stage)
                    turn.earlier += len(turn.inbox)
                    if turn.sends:
                        senders[turn] = None
        finally:
            turns[:] = [*senders, *(turn for turn in turns if turn not in senders)]
