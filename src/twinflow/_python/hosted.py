"""One of upstream's workflows as a step of ours."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any, Self

from attrs import evolve, frozen

from twinflow._agents.running import ApprovedTools
from twinflow._agents.upstream import ChatMiddleware, Content, FunctionMiddleware, Message, agent_framework
from twinflow._core.actor import Actor
from twinflow._core.annotations import members_of_all
from twinflow._core.call import Call
from twinflow._core.graph import Node
from twinflow._core.usage import PAYER, Counts, Payer
from twinflow._python.agents import keywords_for
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor, ExecutorActor
from twinflow._python.handlers import handler, response_handler
from twinflow._python.protocol import Protocol

_Context = WorkflowContext[Any, Any]


@frozen
class _Latest:
    """Upstream's latest checkpoint. It never changes, so a turn need not copy it."""

    checkpoint: Any

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Middleware(list[Any]):
    """Upstream puts a run's keywords in its checkpoints. These belong to one turn, so they are taken out again."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


@frozen
class _InnerExecutor:
    id: str
    outer: Payer

    def spend(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        return self.outer.spend(model, counts, f"{self.id}/{inner_id}" if inner_id else self.id)


class _NameTokens:
    """Puts the tokens of one of upstream's executors under its id."""

    def __init__(self, executor_id: str) -> None:
        self._executor_id = executor_id

    async def process(self, context: object, call_next: Callable[[], Awaitable[None]]) -> None:
        outer = PAYER.get()
        token = PAYER.set(outer and _InnerExecutor(self._executor_id, outer))
        try:
            await call_next()
        finally:
            PAYER.reset(token)


class _NameReplies(_NameTokens, ChatMiddleware): ...


class _NameTools(_NameTokens, FunctionMiddleware): ...


def _without_middleware(value: Any) -> Any:
    if isinstance(value, agent_framework.WorkflowCheckpoint):
        return dataclasses.replace(value, state=_without_middleware(value.state))
    if isinstance(value, agent_framework.WorkflowInvocationKwargs):
        return type(value)(global_kwargs={}, executor_kwargs=_without_middleware(dict(value.executor_kwargs)))
    if type(value) is dict:
        return {key: _without_middleware(item) for key, item in value.items() if not isinstance(item, _Middleware)}
    return list(map(_without_middleware, value)) if type(value) is list else value


class UpstreamWorkflowExecutor(Executor):
    """Runs an `agent_framework.Workflow` on each message, then sends its outputs on. Its requests become the parent's.

    Each session has one such workflow, whose state is saved with it. The run's arguments reach its agents, their
    tokens count in the run's totals, and a tool that waited for an approval runs once even if the turn is retried.

    Args:
        build: Makes the workflow. Upstream's hold one run at a time, so it is called for each message and answer.
        id: Its name in the parent.
        allow_direct_output: Yield the outputs, streamed if the run is, and do not send them on.
        allowed_checkpoint_types: As for upstream's `FileCheckpointStorage`: the classes in its state, fields and
            requests, each as `"module:ClassName"`. Only a parent with a store needs them.

    Raises:
        TypeError: `build` is not a function.
    """

    def __init__(
        self,
        build: Callable[[], Any],
        id: str,
        allow_direct_output: bool = False,
        allowed_checkpoint_types: Iterable[str] = (),
    ) -> None:
        if not callable(build):
            raise TypeError(f"Give {id!r} a function that builds the workflow, since each session needs its own.")
        super().__init__(id)
        self._build = build
        self._yields = allow_direct_output
        self._allowed = tuple(allowed_checkpoint_types)
        self._latest: _Latest | None = None
        self._cancelled: list[str] = []
        """Requests that the latest checkpoint still has. Upstream saves none for a cancellation that frees no work."""
        self._has_run_tools = False

    def _twinflow_node(self, protocol: Protocol) -> Node:
        workflow = self._build()
        declared = (*workflow.input_types, *workflow.output_types, *map(resolve_name, self._allowed), Content, Message)
        return evolve(super()._twinflow_node(protocol), actor=_HostActor(self, protocol), declared_types=declared)

    @handler
    async def start(self, message: Any, ctx: _Context) -> None:
        """Run the workflow on a message."""
        await self._run(ctx, message=message)

    @response_handler
    async def answer(self, original_request: Any, response: Any, ctx: _Context) -> None:
        """Give the workflow the answer to one of its requests."""
        await self._run(ctx, responses={ctx.request_id: response})

    async def _run(self, ctx: _Context, **arrival: Any) -> None:
        """With no arrival, the call's request is cancelled."""
        workflow, memory = self._build(), agent_framework.InMemoryCheckpointStorage()
        arguments = {"checkpoint_storage": memory, **self._arguments(workflow, ctx._call)}
        before = None if self._latest is None else await memory.save(self._latest.checkpoint)
        asked = set(() if self._latest is None else self._latest.checkpoint.pending_request_info_events)
        cancelled = self._cancelled if arrival else [*self._cancelled, str(ctx.request_id)]
        self._has_run_tools, events = False, []
        if before is not None:  # A restore that came with the arrival would put back the earlier call's keywords.
            await workflow.run(checkpoint_id=before, checkpoint_storage=memory)
        if cancelled:
            events += await workflow.cancel_pending_requests(cancelled, **arguments)
        asked.discard(ctx.request_id)
        if arrival and self._yields and ctx.is_streaming():
            async with workflow.run(stream=True, **arrival, **arguments) as stream:
                async for event in stream:
                    await self._pass_on(event, ctx)
        elif arrival:
            events += await workflow.run(**arrival, **arguments)
        if (after := workflow.get_last_checkpoint_id()) not in (None, before):
            self._latest, cancelled = _Latest(_without_middleware(await memory.load(after))), []
        self._cancelled, self._has_run_tools = cancelled, False
        for event in events:
            await self._pass_on(event, ctx)
        pending = {} if self._latest is None else self._latest.checkpoint.pending_request_info_events
        for key, request in pending.items():
            if key not in asked and key not in cancelled:
                await ctx.request_info(request.data, request.response_type, request_id=key)

    async def _pass_on(self, event: Any, ctx: _Context) -> None:
        if event.type == "output":
            await (ctx.yield_output if self._yields else ctx.send_message)(event.data)
        elif event.type == "intermediate" and (pause := ctx._call.output(event.data, "intermediate")) is not None:
            await pause

    def _arguments(self, workflow: Any, call: Call) -> dict[str, Any]:
        ids, arguments = set(_executor_ids(workflow)), {"tools": (call.stage.run_arguments or {}).get("tools")}
        for name in "function_invocation_kwargs", "client_kwargs":
            keywords = {key: keywords_for(call, name, key, ids) for key in ids}
            for key, own in keywords.items() if name == "client_kwargs" else ():
                ours = [ApprovedTools(call, self._note_tool), _NameReplies(key), _NameTools(key)]
                own["middleware"] = _Middleware([*own.get("middleware", ()), *ours])
            arguments[name] = agent_framework.WorkflowInvocationKwargs(global_kwargs={}, executor_kwargs=keywords)
        return arguments

    def _note_tool(self) -> None:
        self._has_run_tools = True

    # Upstream's file store is its only public way to turn a checkpoint into text, and back.

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """Upstream's latest checkpoint, as upstream writes it."""
        if self._latest is None:
            return {}
        with TemporaryDirectory() as folder:
            key = await self._files(folder).save(self._latest.checkpoint)
            return {"id": key, "text": _file(folder, key).read_text("utf-8"), "cancelled": self._cancelled}

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""
        self._latest, self._cancelled = None, state.get("cancelled", [])
        if state:
            with TemporaryDirectory() as folder:
                _file(folder, state["id"]).write_text(state["text"], "utf-8")
                self._latest = _Latest(await self._files(folder).load(state["id"]))

    def _files(self, folder: str) -> Any:
        executors = self._build().executors.values()
        declared = members_of_all(t for each in executors for t in (*each.input_types, *each.output_types))
        own = [f"{cls.__module__}:{cls.__qualname__}" for cls in declared if isinstance(cls, type)]
        return agent_framework.FileCheckpointStorage(folder, allowed_checkpoint_types=[*self._allowed, *own])


class _HostActor(ExecutorActor):
    executor: UpstreamWorkflowExecutor
    takes_withdrawals = True

    def acting_for(self, executor: Executor) -> Actor:
        return _HostActor(executor, self._protocol)

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        return self.executor._run(WorkflowContext(call)) if call.message.withdraws else super().handle(value, call)

    def is_own_failure(self, request_id: str) -> bool:
        return not self.executor._has_run_tools


def _executor_ids(workflow: Any) -> Iterator[str]:
    for key, executor in workflow.executors.items():
        yield key
        if isinstance(executor, agent_framework.WorkflowExecutor):
            yield from _executor_ids(executor.workflow)


def _file(folder: str, checkpoint_id: str) -> Path:
    return Path(folder, f"{Path(checkpoint_id).name}.json")
