"""Starts sessions on Temporal."""

import hashlib
from collections.abc import Mapping
from typing import Any, Unpack

from temporalio.client import Client
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import WorkflowAlreadyStartedError

from twinflow._core.validation import check_session_id
from twinflow._core.wire import Json, dump_error
from twinflow._local.arrivals import describe_wrong_input
from twinflow._local.ids import new_hex_id
from twinflow._python.runnable import AgentArguments
from twinflow.temporal._arguments import seal_arguments
from twinflow.temporal._connection import calling
from twinflow.temporal._dialects import AnyWorkflow, dialect_of
from twinflow.temporal._errors import TemporalHostError
from twinflow.temporal._payloads import Blobs, ValueCodec, measure_room, pack, refuse_if_large, refuse_if_large_encoded
from twinflow.temporal._policy import TurnPolicy, dump_policy
from twinflow.temporal._protocol import SESSION, default_task_queue, dump_graph
from twinflow.temporal._remote import RemoteRun, RemoteSession, RunResult
from twinflow.temporal._signals import carrier_of

_MAX_PARALLEL_TURNS = 1900
"""The server stalls a workflow that has more than 2,000 activities pending."""
_MAX_CONTINUE_AFTER = 6000
"""Within a superstep a history may grow to five times this, and the server ends it at 51,200 events."""


class WorkflowClient:
    """Runs one workflow on Temporal. The settings go with each session that it starts.

    Args:
        task_queue: By default "twinflow-" and the workflow's name, or else its start executor's id.
        policy: For every executor that `policies` does not name.
        policies: By executor id.
        patience: After so many quiet seconds, a waiting caller looks for a missing or mismatched worker, and raises if
            it finds one. None waits for ever.
        max_parallel_turns: How many turns of one superstep are given out at once.
        continue_after: The number of history events after which a session continues as new.
    """

    def __init__(
        self,
        client: Client,
        workflow: AnyWorkflow,
        *,
        task_queue: str | None = None,
        policy: TurnPolicy | None = None,
        policies: Mapping[str, TurnPolicy] | None = None,
        patience: float | None = 10.0,
        max_parallel_turns: int = 500,
        continue_after: int = 4000,
    ) -> None:
        self._client = client
        self._dialect = dialect_of(workflow)
        self._patience = patience
        self._room: int | None = None
        graph = self._dialect.graph
        self.task_queue = task_queue or default_task_queue(graph)
        policies = policies or {}
        if unknown := [key for key in policies if key not in graph.nodes]:
            raise ValueError(
                f"policies names {unknown[0]!r}, which is not the id of an executor of this workflow. "
                "A sub-workflow runs under the policy of its executor in the parent."
            )
        _check_range("max_parallel_turns", max_parallel_turns, 1, _MAX_PARALLEL_TURNS)
        _check_range("continue_after", continue_after, 10, _MAX_CONTINUE_AFTER)
        if patience is not None and patience <= 0:
            raise ValueError(f"patience must be a positive number of seconds or None, not {patience!r}.")
        self._plan = {
            "graph": dump_graph(graph),
            "signature": self._dialect.graph.signature,
            "policy": dump_policy(policy or TurnPolicy()),
            "policies": {key: dump_policy(each) for key, each in policies.items()},
            "max_parallel_turns": max_parallel_turns,
            "continue_after": continue_after,
        }

    async def start(
        self,
        message: Any,
        *,
        session_id: str | None = None,
        streaming: bool = False,
        **arguments: Unpack[AgentArguments],
    ) -> RemoteRun:
        """Start a session for one message. Its id is also its Temporal workflow id.

        `streaming` is Python's `stream=True`, and `arguments` are for the agents, as in `Workflow.run`.

        Raises:
            TemporalHostError: The id has been used.
            PayloadError: The message or an argument cannot be sent.
        """
        session_id = new_hex_id() if session_id is None else check_session_id(session_id)
        run_id = await self._start(session_id, await self._opening(message, streaming, arguments), is_named=False)
        if run_id is None:
            raise TemporalHostError(
                f"The session id {session_id!r} has been used. Reach that session with get(), or choose another id."
            )
        return RemoteRun(self, session_id, run_id)

    async def run(
        self, message: Any, *, session_id: str | None = None, **arguments: Unpack[AgentArguments]
    ) -> RunResult:
        """Start a session, and wait for its first halt."""
        run = await self.start(message, session_id=session_id, **arguments)
        run._place = run._handle.first_execution_run_id or "", 0
        return await run.result()

    def session(self, session_id: str) -> RemoteSession:
        """A handle on a session that lasts from message to message. Its first message starts it."""
        return RemoteSession(self, check_session_id(session_id))

    def get(self, session_id: str) -> RemoteRun:
        """A handle on a session that any process has started."""
        return RemoteRun(self, check_session_id(session_id))

    async def _opening(self, message: Any, streaming: bool, arguments: Mapping[str, Any]) -> Json:
        """What a session is told of a message."""
        await self._dialect.prepare()
        arrivals = [self._input(each) for each in self._dialect.inputs(message)]
        digest = hashlib.sha256(arrivals[0].get("value", b"")).hexdigest()
        return {"arrivals": arrivals, "digest": digest, "streaming": streaming, "arguments": self._arguments(arguments)}

    async def _start(self, session_id: str, opening: Json, *, is_named: bool) -> str | None:
        """The id of the first execution, or None if the session's id has been used."""
        self._room = self._room or await measure_room(self._client.data_converter, self._context(session_id))
        plan = {
            **self._plan,
            "streaming": opening["streaming"],
            "is_named": is_named,
            "takes_withdrawals": [key for key, actor in self._dialect.actors.items() if actor.takes_withdrawals],
            "room": self._room,
        }
        blank: Json = {"session": None, "began_in": None, "trace": None, "outcomes": {}, "causes": []}
        packed = await self._pack(session_id, {**blank, **opening, "plan": plan}, "The graph with its input")
        try:
            async with calling(self._client):
                handle = await self._client.start_workflow(
                    SESSION,
                    packed,
                    id=session_id,
                    task_queue=self.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
        except WorkflowAlreadyStartedError:
            return None
        return handle.first_execution_run_id

    async def _pack(self, session_id: str, document: Json, what: str) -> RawValue:
        packed = pack({**document, "caller": carrier_of()})
        await refuse_if_large_encoded(packed, what, self._client.data_converter, self._context(session_id))
        return packed

    def _context(self, session_id: str) -> WorkflowSerializationContext:
        return WorkflowSerializationContext(namespace=self._client.namespace, workflow_id=session_id)

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, bytes]:
        if given and not self._dialect.takes_arguments:
            raise TypeError(f"A run of the .NET API has no arguments for its agents, such as {next(iter(given))}=.")
        return seal_arguments(given, self._dialect.engine.open_codec)

    def _input(self, message: Any) -> Json:
        dialect, start = self._dialect, self._dialect.graph.start
        if message is None or not dialect.actors[start].accepts(message):
            text = describe_wrong_input(start, dialect.actors[start], message)
            if not dialect.raises_failures or message is None:
                raise TypeError(text)
            return {"refusal": dump_error(RuntimeError(text))}
        return {"value": self._seal(message, f"the input for {start!r}")}

    def _seal(self, value: Any, what: str) -> bytes:
        sealed = ValueCodec(self._dialect.codec, Blobs()).encode(value, what)
        refuse_if_large(len(sealed), what[0].upper() + what[1:])
        return sealed


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
