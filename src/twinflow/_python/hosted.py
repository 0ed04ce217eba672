"""One of upstream's workflows as a step of ours."""

from collections.abc import Callable, Iterable
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from attrs import evolve

from twinflow._agents.upstream import Content, Message, agent_framework
from twinflow._core.graph import Node
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor
from twinflow._python.handlers import handler, response_handler
from twinflow._python.protocol import Protocol


class UpstreamWorkflowExecutor(Executor):
    """Runs an `agent_framework.Workflow` on each message, then sends its outputs on. Its requests become the parent's.

    Args:
        build: Makes the workflow. Upstream's hold one run at a time, so it is called for each message and answer.
        id: Its name in the parent.
        allow_direct_output: Yield the outputs, and do not send them on.
        allowed_checkpoint_types: As for upstream's `FileCheckpointStorage`: your classes that a paused run holds.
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
        self._paused: list[dict[str, Any]] = []
        """For each run that waits: its requests' ids, and upstream's checkpoint as upstream writes it."""

    def _twinflow_node(self, protocol: Protocol) -> Node:
        workflow = self._build()
        declared = (*workflow.input_types, *workflow.output_types, *map(resolve_name, self._allowed), Content, Message)
        return evolve(super()._twinflow_node(protocol), declared_types=declared)

    @handler
    async def start(self, message: Any, ctx: WorkflowContext[Any, Any]) -> None:
        await self._run(ctx, None, message=message)

    @response_handler
    async def answer(self, original_request: Any, response: Any, ctx: WorkflowContext[Any, Any]) -> None:
        paused = next(run for run in self._paused if ctx.request_id in run["requests"])
        await self._run(ctx, paused, checkpoint_id=paused["id"], responses={ctx.request_id: response})

    async def _run(self, ctx: WorkflowContext[Any, Any], paused: dict[str, Any] | None, **arguments: Any) -> None:
        asked = [] if paused is None else paused["requests"]
        workflow, memory = self._build(), agent_framework.InMemoryCheckpointStorage()
        if paused is not None:
            await memory.save(await self._thawed(paused["id"], paused["checkpoint"]))
        result = await workflow.run(checkpoint_storage=memory, **arguments)
        requests = [event for event in result.get_request_info_events() if event.request_id not in asked]
        waiting = [key for key in asked if key != ctx.request_id] + [event.request_id for event in requests]
        self._paused = [run for run in self._paused if run is not paused]
        if waiting:
            latest = await memory.load(workflow.get_last_checkpoint_id())
            self._paused.append(
                {"requests": waiting, "id": latest.checkpoint_id, "checkpoint": await self._frozen(latest)}
            )
        for output in result.get_outputs():
            await (ctx.yield_output if self._yields else ctx.send_message)(output)
        for event in requests:
            await ctx.request_info(event.data, event.response_type, request_id=event.request_id)

    # Upstream's file store is its only public way to turn a checkpoint into text, and back.

    async def _frozen(self, checkpoint: Any) -> str:
        with TemporaryDirectory() as folder:
            await self._files(folder).save(checkpoint)
            return _file(folder, checkpoint.checkpoint_id).read_text("utf-8")

    async def _thawed(self, checkpoint_id: str, text: str) -> Any:
        with TemporaryDirectory() as folder:
            _file(folder, checkpoint_id).write_text(text, "utf-8")
            return await self._files(folder).load(checkpoint_id)

    def _files(self, folder: str) -> Any:
        return agent_framework.FileCheckpointStorage(folder, allowed_checkpoint_types=list(self._allowed))


def _file(folder: str, checkpoint_id: str) -> Path:
    return Path(folder, f"{Path(checkpoint_id).name}.json")
