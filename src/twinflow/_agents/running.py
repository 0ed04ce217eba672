"""One call of an agent's `run`: its arguments, its stream, and the tools that it may run only once."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import lru_cache
from types import MethodType
from typing import Any

from twinflow._agents import AgentLike
from twinflow._agents.tokens.meter import Meter, model_of
from twinflow._agents.tokens.repeats import may_cache
from twinflow._agents.transcript import with_contents
from twinflow._agents.upstream import (
    Agent,
    AgentResponse,
    AgentResponseUpdate,
    AgentSession,
    BaseChatClient,
    ChatContext,
    ChatMiddleware,
    ChatMiddlewareLayer,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    FunctionMiddleware,
    Message,
    MiddlewareException,
    RawAgent,
    UserInputRequiredException,
)
from twinflow._core.call import Call
from twinflow._core.copying import Snapshot
from twinflow._local.ids import new_uuid
from twinflow._local.steps import run_step

OnUpdate = Callable[[AgentResponseUpdate], Awaitable[None]]

LISTENER: ContextVar[tuple[str, Callable[[AgentResponse[Any]], None]] | None] = ContextVar(
    "twinflow.agent_listener", default=None
)
"""While a workflow runs as an agent: the id of its session, and what to tell of each response of its own agents."""
_INTERRUPTED = "Error: the tool was interrupted, and may or may not have had its effect."
_GRACE_SECONDS = 595.0
"""For a tool whose turn was cut short. It is just within the time for which a session is held for a step."""
_TOOLS: set[asyncio.Task[Any]] = set()
"""The loop holds tasks only weakly."""


class LastPrompt(ChatMiddleware):
    """Keeps what the model was last sent."""

    messages: Sequence[Message] = ()

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        self.messages = context.messages
        await call_next()


class ApprovedTools(FunctionMiddleware):
    """Runs each tool call that has waited for an approval as a recorded step, so that a retry does not repeat it.

    A tool that has begun goes on to its end, even if its turn is cut short.
    """

    def __init__(self, call: Call, on_run: Callable[[], None]) -> None:
        self._call = call
        self.on_run = on_run

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        approval = context.metadata.get("approval_response")
        if approval is None:
            await call_next()
            return
        failures: list[Exception] = []
        state = {} if context.session is None else context.session.state
        has_run = False

        async def run_tool() -> dict[str, Any]:
            nonlocal has_run
            self._call.check_open("run a tool")  # One that has not begun is left to the next attempt.
            has_run, before = True, {key: Snapshot(value) for key, value in state.items()}
            outcome = await outcome_of_tool()
            # A failed turn undoes what the tool wrote to the agent's session, and its retry must have that too.
            written = {k: value for k, value in state.items() if k not in before or before[k].differs_from(value)}
            return outcome | {"written": written, "removed": [key for key in before if key not in state]}

        async def outcome_of_tool() -> dict[str, Any]:
            try:
                await call_next()
            except (MiddlewareException, UserInputRequiredException):
                raise
            except asyncio.CancelledError:  # Its time is up, or the event loop is shutting down.
                return {"result": _INTERRUPTED}
            except Exception as error:  # It may have had its effect all the same.
                failures.append(error)
                return {"error": str(error)}
            return {"result": context.result}

        self.on_run()
        name = f"{context.function.name} {approval.id}"
        outcome = await _to_its_end(run_step(self._call, name, run_tool, (), {}, threaded=False, by_name=True))
        if not has_run:
            state.update(outcome["written"])
            for key in outcome["removed"]:
                state.pop(key, None)
        if "error" in outcome:
            raise failures[0] if failures else RuntimeError(outcome["error"])
        context.result = outcome["result"]


async def _to_its_end(step: Coroutine[Any, Any, Any]) -> Any:
    """A step in a task of its own outlasts its turn, and the next attempt waits for it."""
    _TOOLS.add(task := asyncio.create_task(step))
    task.add_done_callback(_TOOLS.discard)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        timer = task.get_loop().call_later(_GRACE_SECONDS, task.cancel)
        task.add_done_callback(lambda _: timer.cancel())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Nobody is left to be told.
        raise


def new_session(agent: AgentLike) -> AgentSession:
    if getattr(agent.create_session, "__func__", None) is Agent.create_session:
        return AgentSession(session_id=new_uuid())  # The same, but its own way to make an id is slow.
    session: AgentSession = agent.create_session()
    return session


async def run_agent(
    agent: AgentLike,
    call: Call,
    prompt: list[Message],
    session: AgentSession,
    on_update: OnUpdate | None,
    arguments: Mapping[str, Any],
    tools: ApprovedTools | None = None,
    last_prompt: LastPrompt | None = None,
) -> AgentResponse[Any]:
    """With `on_update`, it streams. Of `arguments`, the agent is given those that it takes."""
    client = getattr(agent, "client", None)
    middleware: list[Any] = []
    if tools is not None and (client is None or isinstance(client, FunctionInvocationLayer)):
        middleware.append(tools)
    if last_prompt is not None and isinstance(client, ChatMiddlewareLayer):
        middleware.append(last_prompt)
    taken = _taken(agent, arguments, middleware)
    if hasattr(agent, "_twinflow_as_step"):  # A workflow, whose session then becomes part of this one.
        agent = agent._twinflow_as_step(call, tools and tools.on_run)
    # An agent need derive from no class of upstream's, and then nothing else reads what it reports.
    is_plain = isinstance(client, BaseChatClient) and isinstance(agent, RawAgent)
    meter = None if is_plain else Meter(call, model_of(agent), may_cache=may_cache(agent, "run"))
    with meter or nullcontext():
        running = agent.run(prompt, stream=on_update is not None, session=session, **taken)
        response: AgentResponse[Any] = await (running if on_update is None else _read_stream(running, on_update, meter))
    if meter is not None:
        meter.read_response(response)
    if (listener := LISTENER.get()) is not None and listener[0] == call.stage.session_id:
        listener[1](response)
    return response


def _taken(agent: AgentLike, arguments: Mapping[str, Any], middleware: list[Any]) -> dict[str, Any]:
    names = _keywords(run.__func__) if type(run := agent.run) is MethodType else _keywords.__wrapped__(run)
    if not arguments and (names is None or "middleware" in names):
        return {"middleware": middleware} if middleware else {}
    given, for_client = dict(arguments), arguments.get("client_kwargs") or {}
    if middleware and (names is None or "middleware" in names) and "middleware" not in for_client:
        given["middleware"] = middleware
    elif middleware and hasattr(agent, "client"):
        given["client_kwargs"] = {**for_client, "middleware": [*for_client.get("middleware", ()), *middleware]}
    return {name: value for name, value in given.items() if names is None or name in names}


@lru_cache(maxsize=256)
def _keywords(run: Callable[..., Any]) -> frozenset[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(run).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else frozenset(parameters)


async def _read_stream(stream: Any, on_update: OnUpdate, meter: Meter | None) -> AgentResponse[Any]:
    updates = []
    try:
        async for update in stream:
            updates.append(update)
            # A request reaches the caller as a request of the workflow, and not as output too.
            shown = [content for content in update.contents if not content.user_input_request]
            if shown or not update.contents:
                await on_update(with_contents(update, shown))
    except BaseException as error:
        if meter is not None:
            meter.read_response(AgentResponse.from_updates(updates))
        # The agent's spans end only when its stream does.
        if hasattr(stream, "close"):
            await stream.close(error)
        raise
    if not hasattr(stream, "get_final_response"):
        return AgentResponse.from_updates(updates)
    response: AgentResponse[Any] = await stream.get_final_response()
    return response
