"""A handler that has gone on past a step's error or time-out takes the same path again, and so never pays twice."""

import asyncio
from contextlib import suppress
from io import BytesIO

import pytest
import requests

from tests.checkpoints.stores import open_store
from tests.local.test_recovery import Trouble, replicas
from tests.twins import Flow
from twinflow import Retry, WorkflowException


def declined():
    response = requests.Response()
    response.status_code, response.raw = 402, BytesIO(b'{"reason": "funds"}')
    response.headers.update({"Retry-After": "7", "Set-Cookie": "canary"})
    response.request = requests.Request("POST", "http://bank.test", {"Authorization": "canary"}).prepare()
    return requests.HTTPError("402", response=response)


class Bank:
    """The card fails or hangs once, and would work after that."""

    def __init__(self, *, hangs=False):
        self.paid, self.hangs, self.tries = [], hangs, 0

    async def card(self):
        self.tries += 1
        if self.tries == 1:
            await asyncio.sleep(60 if self.hangs else 0)
            raise declined()
        self.paid.append("card")

    async def wallet(self):
        self.paid.append("wallet")


async def under_a_timeout(step, bank):
    try:
        async with asyncio.timeout(0.05):
            await step("card", bank.card)
    except TimeoutError:
        await step("wallet", bank.wallet)


async def in_helper_tasks(step, bank):
    async def pay(name):
        await step(name, getattr(bank, name))

    try:
        await asyncio.wait_for(asyncio.create_task(pay("card")), 0.05 if bank.hangs else 60)
    except (TimeoutError, requests.HTTPError):
        await asyncio.create_task(pay("wallet"))


async def as_the_loser_of_a_race(step, bank):
    card = asyncio.create_task(step("card", bank.card))
    await asyncio.wait([card], timeout=0.05)
    if card.cancel():
        with suppress(asyncio.CancelledError):
            await card
        await step("wallet", bank.wallet)


async def by_the_response(step, bank):
    try:
        await step("card", bank.card)
    except requests.HTTPError as error:
        reply = error.response
        if (reply.status_code, reply.json(), reply.headers["Retry-After"]) != (402, {"reason": "funds"}, "7"):
            raise
        await step("wallet", bank.wallet)


def acting(way, bank, after):
    async def act(_, ctx):
        await way(ctx.raw.step, bank)
        await after()

    return Flow("python", name="w").step("a", act)


@pytest.mark.parametrize(
    ("way", "hangs"),
    [
        (under_a_timeout, True),
        (in_helper_tasks, True),
        (in_helper_tasks, False),
        (as_the_loser_of_a_race, True),
        (by_the_response, False),
    ],
)
async def test_the_fallback_alone_pays_in_another_process(way, hangs, tmp_path):
    store, trouble = open_store("own", tmp_path), Trouble("fail")
    flow = acting(way, bank := Bank(hangs=hangs), trouble)
    session = replicas(store, lambda: flow.build().session("s"))
    await trouble.strikes(session().run(1, checkpoint_storage=store))
    assert "canary" not in str([each.to_dict() for each in await store.list_checkpoints(workflow_name="w")])
    assert (await session().resume(checkpoint_storage=store)).outcome == "completed"
    assert bank.paid == ["wallet"]


async def test_another_failure_in_the_except_block_does_not_open_the_first_path_again():
    before, after = [None, ConnectionError(), None], Trouble("fail")

    async def way(step, bank):
        try:
            await step("card", bank.card)
        except requests.HTTPError:
            if error := before.pop():
                raise error  # noqa: B904
            await step("wallet", bank.wallet)
            await after()

    await acting(way, bank := Bank(), lambda: asyncio.sleep(0)).policy(retry=Retry(3, delay=0)).build().run(1)
    assert (bank.paid, before) == (["wallet"], [])


async def test_a_fallback_that_was_cut_short_is_the_one_that_runs_again():
    class SlowWallet(Bank):
        async def wallet(self):
            await super().wallet()
            await asyncio.sleep(60 if len(self.paid) == 1 else 0)

    flow = acting(by_the_response, bank := SlowWallet(), lambda: asyncio.sleep(0))
    await flow.policy(timeout=0.2, retry=Retry(2, delay=0)).build().run(1)
    assert bank.paid == ["wallet", "wallet"]


async def cleans_up_after_its_timeout(step, bank):
    try:
        async with asyncio.timeout(0.05):
            await step("card", bank.card)
    finally:
        await step("unlock", asyncio.sleep, 0)


async def cleans_up_after_its_turn_is_cut(step, bank):
    try:
        await step("card", bank.card)
    finally:
        await step("unlock", asyncio.sleep, 0)


async def cleans_up_after_a_group(step, bank):
    async def check():
        if bank.tries < 2:
            raise ConnectionError

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(step("card", bank.card))
            group.create_task(check())
    finally:
        await step("unlock", asyncio.sleep, 0)


async def alerts_and_gives_up(step, bank):
    try:
        await asyncio.wait_for(step("card", bank.card), 0.05)
    except TimeoutError:
        await step("alert", asyncio.sleep, 0)
        raise RuntimeError("no payment")  # noqa: B904


async def has_a_fallback_that_fails(step, bank):
    try:
        await asyncio.wait_for(step("card", bank.card), 0.05)
    except TimeoutError:
        await step("wallet", int, "none")


@pytest.mark.parametrize(
    "way",
    [
        cleans_up_after_its_timeout,
        cleans_up_after_its_turn_is_cut,
        cleans_up_after_a_group,
        alerts_and_gives_up,
        has_a_fallback_that_fails,
    ],
)
async def test_a_cancelled_step_that_nothing_has_stood_in_for_is_tried_again(way):
    flow = acting(way, bank := Bank(hangs=True), lambda: asyncio.sleep(0))
    await flow.policy(timeout=0.5, retry=Retry(2, delay=0)).build().run(1)
    assert bank.paid == ["card"]


async def test_an_attempt_that_does_not_cancel_the_same_step_is_refused(monkeypatch):
    monkeypatch.setattr("twinflow._local.caught.SLACK_SECONDS", 0)

    async def way(step, bank):
        await (under_a_timeout(step, bank) if not bank.tries else step("card", bank.card))

    flow = acting(way, bank := Bank(hangs=True), Trouble("fail"))
    with pytest.raises(WorkflowException, match="cancelled the step 'card' before"):
        await flow.policy(retry=Retry(3, delay=0)).build().run(1)
    assert bank.paid == ["wallet"]
