"""A sub-workflow's tokens are in the metric once."""

from tests.agents.scripted import scripted_agent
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
