"""An agent as an executor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from attrs import evolve

from twinflow._agents import AgentLike, has_random_id, is_agent
from twinflow._agents.conversation import Conversation, Reply, saved_types
from twinflow._agents.running import OnUpdate
from twinflow._agents.transcript import as_messages, asks_for_chat
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, AgentSession, Content, Message
from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._core.data import package_of
from twinflow._core.graph import Graph, Node
from twinflow._core.turn import Turn
from twinflow._local.invocation import Invocation
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor, ExecutorActor
from twinflow._python.handlers import handler, response_handler
from twinflow._python.protocol import Protocol
from twinflow._telemetry.dotnet_ids import dotnet_id
from twinflow._telemetry.type_names import FRAMEWORK, clr_name


@dataclass
class AgentExecutorRequest:
    """Messages for an agent to hear, and whether it is to respond.

    Attributes:
        messages: What it is given.
        should_respond: If false, it keeps them for its next turn.
    """

    messages: list[Message]
    should_respond: bool = True


@dataclass
class AgentExecutorResponse:
    """What an agent's executor sends on when its turn has ended.

    Attributes:
        executor_id: The id of that executor.
        agent_response: The agent's reply.
        full_conversation: What the agent was given in this turn, and then what it said.
    """

    executor_id: str
    agent_response: AgentResponse[Any]
    full_conversation: list[Message]

    def with_text(self, text: str) -> AgentExecutorResponse:
        """The same conversation, with this text in place of the agent's reply."""
        reply = Message("assistant", [text])
        before = self.full_conversation[: len(self.full_conversation) - len(self.agent_response.messages)]
        return AgentExecutorResponse(self.executor_id, AgentResponse(messages=[reply]), [*before, reply])


def resolve_agent_id(agent: AgentLike) -> str:
    """The id that an agent has in a graph: its name, or its own id if it has no name."""
    return agent.name or agent.id


_Context = WorkflowContext[AgentExecutorResponse, AgentResponse[Any] | AgentResponseUpdate]


@clr_name(f"{FRAMEWORK}.Specialized.AIAgentHostExecutor")
class AgentExecutor(Executor):
    """An agent as an executor. It yields the reply or its streamed updates, and sends an `AgentExecutorResponse` on.

    Each session of the workflow has a conversation of its own.

    Args:
        agent: An `agent_framework` agent.
        session: The history that each conversation starts from. It is copied, and never updated.
        id: Its name in the workflow, and by default the agent's.
        context_mode: What it is given of another agent's response: the whole conversation (`"full"`, the default), the
            reply (`"last_agent"`), or what `context_filter` picks (`"custom"`).
        context_filter: A function from the conversation to the messages that the agent is to get.
        ensure_trailing_user_turn: Add a user's message if those end with an assistant's, as some models need.

    Raises:
        TypeError: `agent` is not an agent.
        ValueError: `context_mode` is unknown or lacks its filter, or `session` is one that the model's service keeps.
    """

    agent: AgentLike
    _twinflow_keeps_input = True
    _twinflow_never_called = (
        *Executor._twinflow_never_called,
        "_run_agent",
        "_run_agent_and_emit",
        "_run_agent_streaming",
    )

    def __init__(
        self,
        agent: AgentLike,
        *,
        session: AgentSession | None = None,
        id: str | None = None,
        context_mode: Literal["full", "last_agent", "custom"] | None = None,
        context_filter: Callable[[list[Message]], list[Message]] | None = None,
        ensure_trailing_user_turn: bool = False,
    ) -> None:
        if not is_agent(agent):
            raise TypeError(f"AgentExecutor takes an agent_framework.Agent, not {agent!r}.")
        if context_mode not in (None, "full", "last_agent", "custom"):
            raise ValueError(f"context_mode must be 'full', 'last_agent' or 'custom', not {context_mode!r}.")
        if context_mode == "custom" and context_filter is None:
            raise ValueError("context_mode='custom' needs a context_filter.")
        # A response's id starts a branch of its own each time that it is used. Any other names one shared thread.
        if session is not None and not str(session.service_session_id or "resp_").startswith("resp_"):
            raise ValueError(
                f"The session= of {resolve_agent_id(agent)!r} is a conversation that the model's service keeps, so "
                "every run would write into it. Leave session= out, and use workflow.session(id) for each user."
            )
        super().__init__(id or resolve_agent_id(agent))
        self.agent = agent
        self._conversation = Conversation(agent, session)
        self._context_mode = context_mode
        self._context_filter = context_filter if context_mode == "custom" else None
        self._ensure_trailing_user_turn = ensure_trailing_user_turn

    @property
    def description(self) -> str | None:
        """The agent's description."""
        return getattr(self.agent, "description", None)

    def _twinflow_exclusive(self) -> object:
        return self._conversation.history

    def _twinflow_node(self, protocol: Protocol) -> Node:
        # Even a shareable one has a conversation for each session.
        node = super()._twinflow_node(protocol)
        declared = (*node.declared_types, *saved_types(self.agent))
        agent, actor = self.agent, _AgentActor(self, protocol)
        spelled = dotnet_id(agent.name, agent.id) if self.id == (agent.name or agent.id) else None
        node.has_random_id = has_random_id(agent, self.id)
        return evolve(node, actor=actor, is_pattern=True, declared_types=declared, dotnet_id=spelled)

    @handler
    async def run(self, request: AgentExecutorRequest, ctx: _Context) -> None:
        """Hear the request's messages, and respond if it says so."""
        self._conversation.hear(as_messages(request.messages), ctx._call)
        if request.should_respond:
            await self._respond(ctx)

    @handler
    async def from_response(self, prior: AgentExecutorResponse, ctx: _Context) -> None:
        """Respond to what another agent said, as much of it as `context_mode` shows."""
        await self.from_responses([prior], ctx)

    @handler
    async def from_responses(self, priors: list[AgentExecutorResponse], ctx: _Context) -> None:
        """Respond once to all the agents before a fan-in. What their conversations share is given once."""
        is_last_only = self._context_mode == "last_agent"
        given = [
            m for each in priors for m in (each.agent_response.messages if is_last_only else each.full_conversation)
        ]
        if self._context_filter is not None:
            given = list(self._context_filter(given))
        self._conversation.hear(given, ctx._call)
        prompts = self._ensure_trailing_user_turn and bool(given) and given[-1].role == "assistant"
        await self._respond(ctx, as_messages("please continue.") if prompts else ())

    @handler
    async def from_str(self, text: str, ctx: _Context) -> None:
        """Respond to a user's text."""
        await self.from_messages([text], ctx)

    @handler
    async def from_message(self, message: Message, ctx: _Context) -> None:
        """Respond to one message."""
        await self.from_messages([message], ctx)

    @handler
    async def from_messages(self, messages: list[str | Message], ctx: _Context) -> None:
        """Respond to several messages. A string is a user's."""
        self._conversation.hear(as_messages(messages), ctx._call)
        await self._respond(ctx)

    @response_handler
    async def handle_user_input_response(self, original_request: Content, response: Content, ctx: _Context) -> None:
        """Take the answer to an approval or a call. The turn goes on once all of them are answered."""
        await self._settle(ctx.request_id or "", response, ctx)

    async def _settle(self, request_id: str, answer: Content | None, ctx: _Context) -> None:
        if self._conversation.settle(request_id, answer):
            await self._pass_on(
                await self._conversation.resume(ctx._call, _on_update(ctx), _run_arguments(ctx._call)), ctx
            )
            while self._conversation.owes_turn:
                await self._respond(ctx)

    async def _respond(self, ctx: _Context, nudge: Sequence[Message] = ()) -> None:
        reply = await self._conversation.respond(ctx._call, _on_update(ctx), _run_arguments(ctx._call), nudge)
        if reply is not None:
            await self._pass_on(reply, ctx)

    async def _pass_on(self, reply: Reply, ctx: _Context) -> None:
        if reply.requests and not ctx.is_streaming() and any(map(asks_for_chat, reply.requests.values())):
            await yield_as_is(ctx, AgentResponse(messages=_latest_words(reply.response.messages)))
        for request_id, request in reply.requests.items():
            await ctx.request_info(request, Content, request_id=request_id)
        if reply.requests:
            return
        if not ctx.is_streaming():
            await yield_as_is(ctx, reply.response)
        conversation = [*reply.given, *reply.response.messages]
        # Where the agent is the last step, its reply is the output, and this is no lost message.
        ctx._call.may_go_nowhere = not ctx._call.stage.graph.outgoing[self.id]
        await ctx.send_message(AgentExecutorResponse(self.id, reply.response, conversation))

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """The conversation, with any turn that has paused."""
        return self._conversation.dump()

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""
        self._conversation.load(state)


class _AgentActor(ExecutorActor):
    executor: AgentExecutor

    takes_withdrawals = True

    def acting_for(self, executor: Executor) -> Actor:
        return _AgentActor(executor, self._protocol)

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        if call.message.withdraws and call.message.answers is not None:
            return self.executor._settle(call.message.answers.id, None, WorkflowContext(call))
        return super().handle(value, call)

    def only_listened(self, turn: Turn) -> bool:
        is_news = (type(m.value) is AgentExecutorRequest and not m.value.should_respond for m in turn.inbox)
        return not turn.sends and all(is_news) and package_of(type(self.executor)) == "twinflow"

    def is_own_failure(self, request_id: str) -> bool:
        return not self.executor._conversation.has_run_tools

    def forget(self, request_id: str) -> None:
        self.executor._conversation.settle(request_id, None)


def _latest_words(messages: list[Message]) -> list[Message]:
    """What a workflow that is an agent has said since its last answer. The user needs that in order to reply."""
    start = max((place for place, message in enumerate(messages, 1) if message.role == "tool"), default=0)
    return [message for message in messages[start:] if message.text]


def _on_update(ctx: _Context) -> OnUpdate | None:
    return partial(yield_as_is, ctx) if ctx.is_streaming() else None


async def yield_as_is(ctx: WorkflowContext[Any, Any], output: object) -> None:
    """`yield_output` for a value that its handler will not change. The copy for the event costs more than a turn."""
    call = ctx._call
    pause = call.output(output, call.designation())
    if call.yielded is None:
        call.yielded = []
    call.yielded.append(output)
    if pause is not None:
        await pause


def _run_arguments(call: Call) -> dict[str, Any]:
    arguments = {name: value for name, value in (call.stage.run_arguments or {}).items() if value is not None}
    for name in arguments.keys() - {"tools"}:
        arguments[name] = keywords_for(call, name, call.turn.executor_id) or None
    return arguments


def keywords_for(call: Call, name: str, executor_id: str, hosted_ids: Iterable[str] = ()) -> dict[str, Any]:
    """An executor's share of a run argument. A mapping with an executor's id among its keys has keywords for each."""
    stage, given = call.stage, (call.stage.run_arguments or {}).get(name) or {}
    while isinstance(stage, Invocation) and stage.parent is not None:
        stage = stage.parent.stage
    if not isinstance(given, Mapping):
        return {**given.global_kwargs, **given.executor_kwargs.get(executor_id, {})}
    if any(key in given for key in ("__global__", *hosted_ids, *_ids(stage.graph))):
        return {**given.get("__global__", {}), **given.get(executor_id, {})}
    return dict(given)


def _ids(graph: Graph) -> Iterator[str]:
    for node in graph.nodes.values():
        yield node.id
        if node.child is not None:
            yield from _ids(node.child)
