"""An inner workflow's tokens are in the metric once."""

from tests.agents.scripted import scripted_agent
from tests.agents.test_tokens import workflow_of
from tests.observability.process import no_providers as no_providers
from tests.observability.signals import signals as signals
from twinflow import WorkflowBuilder, WorkflowExecutor
from twinflow.observability import enable_instrumentation


async def test_tokens_are_counted_by_workflow_executor_model_and_type(signals):
    enable_instrumentation()
    inner = WorkflowBuilder(start_executor=scripted_agent(model="m"), name="inner").build()
    await WorkflowBuilder(start_executor=WorkflowExecutor(inner, "sub", True), name="outer").build().run("hi")
    keys = "gen_ai.workflow.name", "executor.id", "gen_ai.response.model", "gen_ai.token.type"
    assert signals.counts("twinflow.token.usage", *keys) == {
        ("outer", "sub/bot", "m", "input"): 10,
        ("outer", "sub/bot", "m", "output"): 3,
    }


async def test_those_of_a_workflow_that_a_handler_runs_are_counted_for_the_handlers(signals):
    enable_instrumentation()
    inner = WorkflowBuilder(start_executor=scripted_agent(model="m")).build()
    await workflow_of(lambda: inner.run("hi")).run("go")
    assert signals.counts("twinflow.token.usage", "executor.id", "gen_ai.token.type") == {
        ("own/bot", "input"): 10,
        ("own/bot", "output"): 3,
    }
