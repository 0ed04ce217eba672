"""An answer that replaces a failed one repeats none of that one's steps, and gets no result of a different step."""

from contextlib import suppress

import pytest

from tests.checkpoints.stores import open_store
from tests.local.replaced import ANSWERS, WITH_LOST_REPLIES, paying
from tests.twins import Flow
from twinflow import dotnet


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("api", ["python", "function"])
async def test_each_sum_is_paid_once(api, stored, depth, tmp_path):
    paid, store = [], open_store("own", tmp_path) if stored else None
    built = paying(api, paid, depth)

    def run(*message, **options):
        replica = paying(api, paid, depth) if stored else built
        return replica.session("s").run(*message, checkpoint_storage=store, **options)

    [request] = (await run(1)).get_request_info_events()
    for answer in ANSWERS[:-1]:
        with pytest.raises(ValueError, match=answer):
            await run(responses={request.request_id: answer})
    result = await run(responses={request.request_id: ANSWERS[-1]})
    assert result.get_outputs() == ["receipt 500"]
    assert "had run these steps, which are not undone: 'pay'" in str(result.get_warnings())
    [request] = (await run(2)).get_request_info_events()
    await run(responses={request.request_id: ANSWERS[-1]})
    assert paid == [500, 300, 500]


@pytest.mark.parametrize("stored", [False, True])
async def test_each_sum_is_paid_once_after_a_port(stored):
    paid, manager = [], dotnet.CheckpointManager.CreateInMemory() if stored else None
    async with dotnet.InProcessExecution.RunAsync(paying("dotnet", paid), 1, manager) as run:
        for answers in ANSWERS, ANSWERS[-1:]:
            [request] = [event.Request for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent)]
            for answer in answers:
                await run.ResumeAsync(request.CreateResponse(answer))
            assert run.Outcome == "completed"
            await run.ResumeAsync(2)
    assert paid == [500, 300, 500]


@pytest.mark.parametrize(("api", "depth"), [("python", 0), ("python", 2), ("function", 0)])
async def test_a_step_that_raised_keeps_its_key_for_the_same_sum_alone(api, depth, tmp_path):
    keys, store = [], open_store("own", tmp_path)

    def run(*message, **options):
        return paying(api, [], depth, keys).session("s").run(*message, checkpoint_storage=store, **options)

    [request] = (await run(1)).get_request_info_events()
    for answer in WITH_LOST_REPLIES:
        with suppress(ConnectionError):
            await run(responses={request.request_id: answer})
    assert keys[0] == keys[2] != keys[1]


async def test_a_new_message_names_the_steps_of_the_work_that_it_drops():
    async def act(cents, ctx):
        await ctx.output(await ctx.raw.step("pay", abs, cents) // cents)

    session = Flow("python").step("a", act).build().session("s")
    with pytest.raises(ZeroDivisionError):
        await session.run(0)
    assert "had run these steps, which are not undone: 'pay'" in str((await session.run(5)).get_warnings())
