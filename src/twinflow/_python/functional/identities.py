"""Digests that tell a function's concurrent calls apart, whichever of them comes first in a replay."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CoroutineType, FrameType
from typing import Any

from twinflow._core.data import Kind, kind_of
from twinflow._core.digests import digest_of
from twinflow._core.errors import WorkflowException
from twinflow._core.wire import Codec
from twinflow._local.matching.frames import frame_of, is_worker, variables_of


class Identities:
    """Those of one replay."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._tasks: dict[object, str] = {}

    def of_task(self) -> str:
        """That of the current task's arguments. A worker has none."""
        if (task := asyncio.current_task()) not in self._tasks:
            frame = frame_of(task)
            self._tasks[task] = "" if is_worker(frame) else self.of(_arguments_of(frame))
        return self._tasks[task]

    def of(self, values: Iterable[Any]) -> str:
        """That of the values that say what something works on, or "". Services and clients say nothing of that."""
        data = [value for value in values if kind_of(type(value)) in (Kind.CONSTANT, Kind.TUPLE, Kind.RECORD)]  # type: ignore[arg-type]
        # A list beside other arguments is most often one that gathers results, and so depends on timing.
        for candidates in [value for value in data if not isinstance(value, list | set)], data:
            parts = []
            for value in candidates:
                with suppress(WorkflowException):
                    parts.append(self._codec.encode(value, ""))
            if parts:
                return digest_of(parts)[:16]
        return ""


def _arguments_of(frame: FrameType | None) -> Iterator[Any]:
    """With those of a coroutine that it wraps, as a limiter does."""
    for value in variables_of(frame)[0].values():
        yield from variables_of(value.cr_frame)[0].values() if isinstance(value, CoroutineType) else (value,)
