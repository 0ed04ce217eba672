"""What the orchestrations have in common: naming members, calling users' hooks, and reading a model's JSON."""

import ast
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from inspect import isawaitable
from typing import Any, TypeVar

from twinflow._agents import AgentLike
from twinflow._agents.transcript import as_messages, with_contents
from twinflow._agents.upstream import Message
from twinflow._core.call import Call
from twinflow._core.errors import WorkflowException

T = TypeVar("T")

_USERS_MEDIA = frozenset({"data", "uri", "hosted_file", "hosted_vector_store"})
_DECODER = json.JSONDecoder(strict=False)  # Models put raw line breaks in strings.


def id_of(agent: AgentLike) -> str:
    return agent.name or agent.id


def check_names(names: Iterable[str], kind: str = "participant name") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"Duplicate {kind} {name!r}. List each participant once, under a name of its own.")


def check_limit(limit: T, name: str, least: int = 0) -> T:
    """None is no limit."""
    if limit is not None and (not isinstance(limit, int) or isinstance(limit, bool) or limit < least):
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {limit!r}.")
    return limit


def refuse_while_members_wait(call: Call) -> None:
    """For the start of a concurrent team, whose join cannot tell the replies to one input from those to the next."""
    for request_id, asker in call.stage.askers().items():
        if any(asker in edge.targets for edge in call.stage.graph.outgoing[call.turn.executor_id]):
            raise WorkflowException(
                f"{asker!r} still waits for an answer to {request_id!r}, so the replies to two inputs "
                "would be mixed. Answer or cancel that request, and then send this input again."
            )


def describe_team(descriptions: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {description}" for name, description in descriptions.items())


async def called(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a user's function, which may be async or not."""
    result = function(*arguments)
    return await result if isawaitable(result) else result


def users_messages(given: Any) -> list[Message]:
    """A user's answer as messages. Raises TypeError unless it is text, a message, or a list of those."""
    items = given if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, str | Message):
            raise TypeError(f"Expected a str, a Message or a list of those, but got a {type(item).__name__}.")
    return as_messages(items)


def words_only(conversation: Iterable[Message]) -> list[Message]:
    """Leave out what one agent should not be shown of another's work: tool calls, results, approvals and reasoning.

    Args:
        conversation: The messages. They are not changed.

    Returns:
        Their text, and a user's pictures and files. A message that has none of those is left out.
    """

    kept = []
    for message in conversation:
        media = _USERS_MEDIA if message.role == "user" else ()
        if shown := [c for c in message.contents if (c.text if c.type == "text" else c.type in media)]:
            kept.append(with_contents(message, shown))
    return kept


def read_json(text: str, read: Callable[[dict[str, Any]], T]) -> T:
    """What `read` makes of the last JSON object in a model's text that it accepts. Raises ValueError if none."""
    problem = "the answer holds no JSON object"
    for candidate in _json_objects(text):
        try:
            return read(candidate)
        except ValueError as error:
            problem = str(error)
    raise ValueError(problem)


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Models wrap JSON in prose and code fences, repeat it, and sometimes write it as Python."""
    found, start = [], text.find("{")
    while start >= 0:
        try:
            value, end = _DECODER.raw_decode(text, start)
            found.append(value)
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
        except (RecursionError, ValueError):
            return
        start = text.find("{", end)
    yield from reversed(found)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text[text.index("{") : text.rindex("}") + 1]), dict):
            yield value
