"""An agent with no name has another id in each build, and its stored sessions go on all the same."""

import json
import shutil
from pathlib import Path

import pytest
from agent_framework import Message, tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.agents.test_identity import approved
from twinflow import WorkflowBuilder, dotnet
from twinflow.checkpoints import ChangedGraphError, SqliteCheckpointStorage
from twinflow.orchestrations import ConcurrentBuilder, GroupChatBuilder, HandoffBuilder, SequentialBuilder


class Office:
    """Each of its agents is new, as in another process."""

    def __init__(self, failures=0):
        self.paid, self.prompts, self.failures = 0, [], failures

    def payer(self, name=None, **arguments):
        @tool(approval_mode="always_require")
        def pay() -> str:
            self.paid += 1
            return "paid"

        def reply(messages):
            if messages[-1].role == "tool" and self.failures:
                self.failures -= 1
                raise ConnectionError
            self.prompts.append([c.text or c.type for message in messages for c in message.contents])
            return calling("pay")(messages)

        return scripted_agent(name, reply, model="m", tools=[pay], **arguments)


def other():
    return scripted_agent(None, lambda _: "hello")


def chain(first, *rest, **arguments):
    builder = WorkflowBuilder(start_executor=first, **arguments)
    return (builder.add_chain([first, *rest]) if rest else builder).build()


def chaired(payer, **arguments):
    def decide(messages):
        is_over = any("got paid" in message.text for message in messages)
        return json.dumps({"terminate": is_over, "reason": "", "next_speaker": payer.name, "final_message": None})

    return GroupChatBuilder(participants=[payer], orchestrator_agent=scripted_agent(None, decide), **arguments).build()


FIXED = "3f2b8c1e-9d4a-4b6f-8a2c-1e5d7f9b0c3a"
GRAPHS = {
    "alone": lambda office, **store: chain(office.payer(), **store),
    "named workflow": lambda office, **store: chain(other(), office.payer(), other(), name="w", **store),
    "fixed id": lambda office, **store: chain(other(), office.payer(id=FIXED), **store),
    "sub-workflow": lambda office, **store: chain(
        twinflow.WorkflowExecutor(chain(other(), office.payer()), "sub", True, propagate_request=True), **store
    ),
    "as_agent": lambda office, **store: chain(chain(other(), office.payer()).as_agent("team"), **store),
    "unnamed as_agent": lambda office, **store: chain(other(), chain(office.payer()).as_agent(), **store),
    "sequential": lambda office, **store: SequentialBuilder(participants=[other(), office.payer()], **store).build(),
    "concurrent": lambda office, **store: ConcurrentBuilder(participants=[other(), office.payer()], **store).build(),
    "group chat": lambda office, **store: chaired(office.payer("payer"), **store),
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("graph", GRAPHS)
async def test_another_build_goes_on_with_the_session(graph, fails, tmp_path):
    office = Office(failures=fails)
    async with SqliteCheckpointStorage(tmp_path / "db") as store:
        answers = approved(await GRAPHS[graph](office, checkpoint_storage=store).session("s").run("go"))
        if fails:
            with pytest.raises(ConnectionError):
                await GRAPHS[graph](office, checkpoint_storage=store).run(responses=answers)
        result = await GRAPHS[graph](office, checkpoint_storage=store).run(responses=answers)
    first, second = office.prompts
    assert (result.outcome, office.paid, result.session_usage.input_tokens) == ("completed", 1, 20)
    assert second == [*first, "function_call", "function_result"]


async def test_a_handoff_goes_on(tmp_path):
    office, store = Office(), twinflow.FileCheckpointStorage(tmp_path)

    def build():
        payer = office.payer(require_per_service_call_history_persistence=True)
        front = scripted_agent(
            None, calling(f"handoff_to_{payer.id}"), require_per_service_call_history_persistence=True
        )
        return HandoffBuilder(participants=[front, payer], checkpoint_storage=store).with_start_agent(front).build()

    answers = approved(await build().run("go"))
    [request] = (await build().run(responses=answers)).get_request_info_events()
    await build().run(responses={request.request_id: [Message("user", ["thanks"])]})
    assert office.prompts[-1] == ["go", "function_call", "function_result", "got paid", "thanks"]


async def test_a_workflow_that_is_an_agent_says_nothing_twice(tmp_path):
    store, heard = twinflow.FileCheckpointStorage(tmp_path), []

    def reply(messages):
        heard.append([message.text for message in messages])
        return f"reply {len(heard)}"

    for text in "one", "two", "three":
        team = chain(scripted_agent(None, reply), checkpoint_storage=store).as_agent()
        await team.run(text, session=team.create_session(session_id="s"))
    assert heard[-1] == ["one", "reply 1", "two", "reply 2", "three"]


async def test_the_dotnet_api(tmp_path):
    office, manager = Office(), dotnet.CheckpointManager.CreateJson(dotnet.FileSystemJsonCheckpointStore(tmp_path))

    def build():
        return dotnet.AgentWorkflowBuilder.BuildSequential([other(), office.payer()])

    async with dotnet.InProcessExecution.RunAsync(build(), "go", manager, "s"):
        pass
    async with dotnet.InProcessExecution.ResumeSessionAsync(build(), "s", manager) as run:
        [request] = [event.Request for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent)]
        await run.ResumeAsync(request.CreateResponse(request.Data.to_function_approval_response(True)))
    assert (run.Outcome, office.prompts[-1]) == ("completed", ["go", "hello", "function_call", "function_result"])


async def test_no_agent_is_given_the_conversation_of_one_that_has_moved(tmp_path):
    office, arguments = Office(), {"name": "w", "checkpoint_storage": twinflow.FileCheckpointStorage(tmp_path)}
    answers = approved(await chain(other(), office.payer(id=FIXED), **arguments).run("go"))
    with pytest.raises(ChangedGraphError, match=FIXED):
        await chain(office.payer(id=FIXED), other(), **arguments).run(responses=answers)
    with pytest.raises(ChangedGraphError, match="is gone"):
        await chain(other(), other(), office.payer(), **arguments, allow_changed_graph=True).run(responses=answers)


async def test_what_version_0_1_stored_under_a_fixed_id_is_found_by_its_request(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures" / "0.1-fixed-id", tmp_path / "copy")
    office, store = Office(), twinflow.FileCheckpointStorage(folder)
    workflow = chain(office.payer(id=FIXED), checkpoint_storage=store)
    paused = await store.load("897b71b8-16b0-40ef-aea1-b757dda839b2")
    answers = {k: e.data.to_function_approval_response(True) for k, e in paused.pending_request_info_events.items()}
    assert (await workflow.run(responses=answers)).get_outputs()[0].text == "got paid"
    with pytest.raises(twinflow.AlreadyAnsweredError):
        await workflow.run(responses=answers)
    assert office.paid == 1
