"""An answer that replaces a failed one repeats none of that one's steps, and gets no result of a different step."""

import pytest

from tests.checkpoints.stores import open_store
from tests.local.replaced import ANSWERS, paying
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
    assert (await run(responses={request.request_id: ANSWERS[-1]})).get_outputs() == ["receipt 500"]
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
