"""A handler that pays what an answer says and then fails, if the answer says that too."""

from uuid import uuid4

import twinflow
from tests.twins import Flow

ANSWERS = ["500 fail", "500 fail again", "300 fail", "500 done"]
WITH_LOST_REPLIES = ["500 ann", "300 bob", "500 eve"]


def paying(api, paid, depth=0, keys=None):
    """With `keys`, the first two replies of the bank are lost."""

    async def pay(cents, key):
        if keys is not None:
            keys.append(twinflow.current_step_key())
            if len(keys) < 3:
                raise ConnectionError
        paid.append(cents)
        return f"receipt {cents}"

    async def take(answer, step):
        receipt = await step("pay", pay, int(answer.split()[0]), uuid4())
        if "fail" in answer:
            raise ValueError(answer)
        return receipt

    class Asker(twinflow.Executor):
        @twinflow.handler
        async def ask(self, number: int, ctx: twinflow.WorkflowContext) -> None:
            await ctx.request_info(number, str)

        @twinflow.response_handler
        async def answered(self, number: int, answer: str, ctx: twinflow.WorkflowContext[None, str]) -> None:
            await ctx.yield_output(await take(answer, ctx.step))

    @twinflow.workflow
    async def function(number: int, ctx: twinflow.RunContext) -> str:
        recorded = twinflow.step(pay)
        return await take(await ctx.request_info(number, str), lambda name, _, *args: recorded(*args))

    async def after_port(answer, ctx):
        await ctx.output(await take(answer, ctx.raw.StepAsync))

    if api == "dotnet":
        return Flow(api, name="w").ask("ask").step("take", after_port, str).chain("a", "ask", "take").build()
    built = function.build() if api == "function" else twinflow.WorkflowBuilder(start_executor=Asker("asker")).build()
    for level in range(depth):
        inner = twinflow.WorkflowExecutor(built, f"level{level}", propagate_request=True, allow_direct_output=True)
        built = twinflow.WorkflowBuilder(start_executor=inner).build()
    return built
