"""A handler that has gone on past a step's error or time-out takes the same path again, and so never pays twice."""

import asyncio
from contextlib import suppress
from io import BytesIO

import pytest
import requests

from tests.checkpoints.stores import open_store
from tests.local.test_recovery import Trouble, replicas
from tests.twins import Flow
from twinflow import Retry, WorkflowException, step, workflow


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


async def outside_a_group(step, bank):
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(step("card", bank.card))
    except* requests.HTTPError:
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
        (outside_a_group, False),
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


@pytest.mark.parametrize("how", ["cut short", "reply lost"])
async def test_a_fallback_that_may_have_paid_is_the_one_that_runs_again(how):
    class SlowWallet(Bank):
        async def wallet(self):
            await super().wallet()
            if len(self.paid) == 1:
                await asyncio.sleep(60 if how == "cut short" else 0)
                raise ConnectionError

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


@pytest.mark.parametrize(
    "way",
    [
        cleans_up_after_its_timeout,
        cleans_up_after_its_turn_is_cut,
        cleans_up_after_a_group,
        alerts_and_gives_up,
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


class Effects:
    """Each of the `outages` fails once."""

    def __init__(self, *outages):
        self.done, self.outages = [], set(outages)

    async def do(self, what):
        if what in self.outages:
            raise ConnectionError(self.outages.remove(what))
        self.done.append(what)


@pytest.fixture(params=["python", "dotnet", "function"])
def retried(request):
    """Runs a handler that takes the API's way to call a step."""

    async def run(way):
        retry = Retry(3, delay=0)
        if request.param == "function":

            async def function(_: int) -> None:
                await way(lambda name, work, *args: step(name=name)(work)(*args))

            return await workflow(function).build(retry=retry).run(1)

        async def act(_, ctx):
            await way(ctx.raw.step if request.param == "python" else ctx.raw.StepAsync)

        ran = await Flow(request.param).step("a", act).policy(retry=retry).run()
        if ran.error:
            raise ran.error
        return ran

    return run


async def test_an_order_that_was_refunded_is_not_shipped(retried):
    effects = Effects("ship")

    async def way(step):
        await step("charge", effects.do, "charge")
        try:
            await step("ship", effects.do, "ship")
        except ConnectionError:
            await step("refund", effects.do, "refund")
            raise

    with pytest.raises(ConnectionError, match="'ship' is not tried again: the handler ran the step 'refund'"):
        await retried(way)
    assert effects.done == ["charge", "refund"]


async def test_a_handler_that_no_longer_runs_a_step_for_the_error_gets_another_try(tmp_path):
    effects, store = Effects("pay"), open_store("own", tmp_path)

    def session(*, alerts_in_a_step):
        async def act(_, ctx):
            await ctx.raw.step("fetch", effects.do, "fetch")
            try:
                await ctx.raw.step("pay", effects.do, "pay")
            except ConnectionError:
                await (ctx.raw.step("alert", effects.do, "alert") if alerts_in_a_step else asyncio.sleep(0))
                raise

        return Flow("python", name="w").step("a", act).policy(retry=Retry(2, delay=0)).build().session("s")

    with pytest.raises(ConnectionError):
        await session(alerts_in_a_step=True).run(1, checkpoint_storage=store)
    await session(alerts_in_a_step=False).resume(checkpoint_storage=store)
    assert effects.done == ["fetch", "alert", "pay"]


async def test_a_step_on_the_way_to_success_does_not_get_the_record_of_one_on_the_way_out(retried):
    effects = Effects("charge")

    async def way(step):
        try:
            await step("charge", effects.do, "charge")
        except ConnectionError:
            await step("status", effects.do, "failed")
            raise
        await step("status", effects.do, "paid")

    await retried(way)
    assert effects.done == ["failed", "charge", "paid"]


async def test_a_sibling_that_was_cancelled_for_an_error_is_tried_again_with_it(retried):
    effects = Effects("charge")

    async def reserve():
        await asyncio.sleep(0 if "alert" in effects.done else 60)
        await effects.do("reserve")

    async def way(step):
        tasks = [asyncio.ensure_future(each) for each in (step("reserve", reserve), step("pay", effects.do, "charge"))]
        try:
            await asyncio.gather(*tasks)
        except ConnectionError:
            tasks[0].cancel()
            await asyncio.wait(tasks)
            await step("alert", effects.do, "alert")
            raise

    await retried(way)
    assert sorted(effects.done) == ["alert", "charge", "reserve"]


async def test_a_failure_says_which_step_keeps_its_earlier_error(retried):
    effects = Effects("b")

    async def way(step):
        for item in "abc":
            with suppress(ConnectionError):
                await step(f"pay {item}", effects.do, item)
        raise LookupError

    with pytest.raises(LookupError, match="'pay b' failed in an earlier attempt"):
        await retried(way)


async def test_a_run_that_succeeds_names_the_step_that_undid_a_failed_attempts_work():
    effects = Effects("ship")

    async def act(_, ctx):
        await ctx.raw.step("charge", effects.do, "charge")
        try:
            await effects.do("ship")
        except ConnectionError:
            await ctx.raw.step("refund", effects.do, "refund")
            raise

    result = await Flow("python").step("a", act).policy(retry=Retry(2, delay=0)).build().run(1)
    assert "had run these steps, which are not undone: 'refund'" in str(result.get_warnings())


async def test_a_total_is_booked_again_once_the_failed_item_is_paid(retried):
    effects = Effects("b")

    async def way(step):
        errors = []
        for item in "abc":
            try:
                await step("pay", effects.do, item)
            except ConnectionError as error:
                errors.append(error)
        await step("book", effects.do, 3 - len(errors))
        if errors:
            raise errors[0]

    await retried(way)
    assert effects.done == ["a", "c", 2, "b", 3]


async def test_the_same_holds_for_a_clean_up_after_a_policys_time_out():
    effects, bank = Effects(), Bank(hangs=True)

    async def way(step, bank):
        try:
            await step("card", bank.card)
        finally:
            await step("status", effects.do, "paid" if bank.paid else "failed")

    await acting(way, bank, lambda: asyncio.sleep(0)).policy(timeout=0.2, retry=Retry(2, delay=0)).build().run(1)
    assert effects.done == ["failed", "paid"]
