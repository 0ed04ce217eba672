"""Values that JSON shows badly: dictionaries, sets, secrets, enums, and outputs that change after they are given."""

from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum, IntEnum, auto
from typing import Any, Literal, Never

import pydantic
import pytest

from tests.testing.test_replay_doubts import verdict
from tests.testing.test_replay_mistakes import giving, in_csharp, record, returning
from twinflow import Executor, WorkflowBuilder, WorkflowContext, dotnet, executor, handler, response_handler
from twinflow.testing import ParityError, assert_alike, replay_async
from twinflow.traces import diff


async def both_tools(recorded, live, **options):
    spans, port = await in_csharp(lambda n: recorded, 1), giving(lambda n: live)
    compared = diff(spans, await record(lambda: giving(lambda n: live), 1), **options)
    return compared, (await replay_async(spans, port, **options)).comparison


async def verdicts(recorded, live, **options):
    return [verdict(result) for result in await both_tools(recorded, live, **options)]


FEES, SNAKE_FEES = {"LateFee": 5, "SetupFee": 2}, {"late_fee": 5, "setup_fee": 2}
Bill = make_dataclass("Bill", ["bill_id", "fees"])
Fees = make_dataclass("Fees", ["late_fee", "setup_fee"])


@pytest.mark.parametrize(
    ("recorded", "live", "expected"),
    [
        (FEES, SNAKE_FEES, ["not checked", "not checked"]),
        ({"BillId": "b", "Fees": FEES}, Bill("b", SNAKE_FEES), ["not checked", "not checked"]),
        ({"BillId": "b", "Fees": {"BillId": "b"}}, Bill("b", {"bill_id": "b"}), ["not checked", "not checked"]),
        ({"BillId": "LateFee", "Fees": {"LateFee": 5}}, Bill("LateFee", {"late_fee": 5}), ["differs", "differs"]),
        ({"BillId": "b", "Fees": FEES}, Bill("b", FEES), ["alike", "alike"]),
        ({"BillId": "b", "Fees": FEES}, Bill("b", Fees(5, 2)), ["not checked", "alike"]),
    ],
)
async def test_a_dictionarys_keys_in_snake_case_do_not_pass(recorded, live, expected):
    assert await verdicts(recorded, live) == expected


async def test_keys_that_may_be_a_dictionarys_pass_once_one_is_named_a_field():
    assert all("pass --field LateFee" in str(result) for result in await both_tools(FEES, SNAKE_FEES))
    assert await verdicts(FEES, SNAKE_FEES, fields=["late_fee"]) == ["alike", "alike"]
    assert await verdicts(FEES, SNAKE_FEES | {"setup_fee": 3}, fields=["LateFee"]) == ["differs", "differs"]
    with pytest.raises(ParityError, match="a key is data"):
        assert_alike(returning(lambda n: FEES), giving(lambda n: SNAKE_FEES), inputs=[1])


async def test_a_dictionary_of_several_types_is_named_by_diff_and_not_passed_by_replay():
    compared, replayed = await both_tools([{"LateFee": 5, "Note": "x"}], [{"late_fee": 5, "note": "x"}])
    assert ("'LateFee'" in compared.not_compared[0], verdict(replayed)) == (True, "not checked")


async def test_a_dictionary_of_the_input_keeps_its_keys_and_its_entries():
    spans = await in_csharp(lambda fees: fees, FEES)
    assert await replay_async(spans, giving(lambda fees: fees))
    assert verdict((await replay_async(spans, giving(lambda fees: SNAKE_FEES))).comparison) == "differs"
    assert not await replay_async(spans, giving(lambda fees: fees | {"other": None}))


NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("written", "key", "other", "in_diff"),
    [
        ("2026-03-01T12:00:00Z", NOON, NOON.replace(hour=13), "alike"),
        ("2026-03-01T13:00:00+01:00", NOON, NOON.replace(tzinfo=None), "alike"),
        ("1.50", Decimal("1.5"), Decimal("1.05"), "not checked"),
        ("10.0", Decimal(10), Decimal(1), "not checked"),
    ],
)
async def test_a_time_or_a_decimal_as_a_key_is_compared_by_its_value(written, key, other, in_diff):
    assert await verdicts({written: 1}, {key: 1}) == [in_diff, "alike"]
    assert await verdicts({written: 1}, {key: 2}) == ["differs"] * 2
    assert await verdicts({written: 1}, {other: 1}) == ["differs"] * 2
    spans = await in_csharp(lambda entries: True, {written: 1})
    assert await replay_async(spans, giving(lambda entries: entries == {key: 1}, dict[type(key), int]))


async def test_a_text_that_is_a_key_is_not_taken_for_a_number():
    assert await verdicts({"1.10": 1}, {"1.1": 1}) == ["not checked"] * 2


async def test_a_set_in_the_place_of_a_list_is_named():
    compared, replayed = await both_tools({"Tags": [2, 1]}, {"Tags": {1, 2}})
    assert "If one is a set" in compared.divergences[0].reason
    assert replayed.not_compared[0].startswith("The order of 'Tags': the port has a set there")
    _, replayed = await both_tools([2, 1, 2], {1, 2})
    assert "The port has a set there" in replayed.divergences[0].reason
    with pytest.raises(ParityError, match="is a set and the first a list"):
        assert_alike(returning(lambda n: [2, 1]), giving(lambda n: {1, 2}), inputs=[1])


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


async def test_a_secret_is_compared_and_never_shown():
    spans = await in_csharp(lambda login: login, {"Password": "right"})
    assert await replay_async(spans, giving(lambda login: login, Login))
    wrong = await replay_async(spans, giving(lambda login: Login(password="hunter2"), Login))
    assert (verdict(wrong.comparison), "hunter2" in repr(wrong)) == ("differs", False)
    own = await record(lambda: giving(lambda n: Login(password="right")), 1)
    assert "SecretStr" in diff(await in_csharp(lambda n: {"password": "right"}, 1), own).unchecked[0].reason
    assert verdict((await replay_async(own, giving(lambda n: Login(password="x")))).comparison) == "not checked"
    with pytest.raises(ParityError) as raised:
        assert_alike(returning(lambda n: Login(password="a")), giving(lambda n: Login(password="hunter2")), inputs=[1])
    assert "hunter2" not in str(raised.value)


async def test_a_mask_is_not_checked_even_where_the_port_gives_the_same():
    for live in ("***", "4111"):
        assert await verdicts({"Card": "***"}, {"Card": live}) == ["not checked"] * 2
    assert await verdicts({"Card": "***", "N": 1}, {"Card": "4111", "N": 1}, ignore=["Card"]) == ["alike"] * 2


async def test_a_field_to_ignore_that_no_value_has_is_named():
    ignore, note = ["At", "Tpyo"], ("No value has a field 'Tpyo' to ignore.",)
    for result in await both_tools({"At": 1}, {"At": 1}, ignore=ignore):
        assert (tuple(n for n in result.notes if "ignore" in n), result.ignored) == (note, ("At",))
        assert "ignoring 'At' (" in str(result)
    passed = assert_alike(returning(lambda n: {"At": 1}), giving(lambda n: {"At": 2}), inputs=[1, 2], ignore=ignore)
    assert (passed.notes, str(passed).endswith(note[0])) == (note, True)


def changing(before, after):
    @executor(id="a")
    async def step(n: int, ctx: WorkflowContext[Never, Any]) -> None:
        await ctx.yield_output(items := list(before))
        items[:] = after

    return WorkflowBuilder(start_executor=step).build()


async def test_an_output_that_is_changed_after_its_yield_counts_as_the_caller_gets_it():
    spans = await in_csharp(lambda n: [1], 1)
    (found,) = (await replay_async(spans, changing([1], [2]))).comparison.divergences
    assert found.b == "'a' gave an output whose [0] is 2"
    assert await replay_async(spans, changing([], [1]))
    with pytest.raises(ParityError):
        assert_alike(returning(lambda n: [1]), changing([1], [2]), inputs=[1])


async def test_an_output_that_the_original_may_have_changed_too_is_not_checked():
    own = await replay_async(await record(lambda: changing([1], [2]), 1), changing([1], [2]))
    assert "was changed after it was yielded" in own.comparison.unchecked[0].reason

    def build():
        first = dotnet.BindAsExecutor(lambda n: [n], "a", messageType=int, resultType=list)
        second = dotnet.BindAsExecutor(lambda items: items.pop(), "b", messageType=list, resultType=int)
        return dotnet.WorkflowBuilder(first).AddEdge(first, second).WithOutputFrom(first, second).Build()

    assert not (await replay_async(await record(build, 1), build)).comparison.divergences


def sending(order, *, as_outputs=False):
    @executor(id="a")
    async def split(n: int, ctx: WorkflowContext[int, int]) -> None:
        for item in order:
            await (ctx.yield_output if as_outputs else ctx.send_message)(n + item)

    @executor(id="b")
    async def take(n: int, ctx: WorkflowContext[int, int]) -> None:
        await ctx.send_message(n)

    return WorkflowBuilder(start_executor=split).add_edge(split, take).build()


@pytest.mark.parametrize("as_outputs", [False, True])
async def test_the_order_of_one_calls_messages_and_outputs_counts(as_outputs):
    forward, backward = (sending(order, as_outputs=as_outputs) for order in ([1, 2, 3], [3, 2, 1]))
    assert_alike(forward, sending([1, 2, 3], as_outputs=as_outputs), inputs=[0])
    with pytest.raises(ParityError, match="come in another order"):
        assert_alike(forward, backward, inputs=[0])
    spans = await record(lambda: sending([1, 2, 3], as_outputs=as_outputs), 0)
    assert "come in another order" in str(await replay_async(spans, backward))


class Written(IntEnum):
    APPROVED = 0
    DECLINED = 1


class Verdict(Enum):
    APPROVED = auto()
    DECLINED = auto()


class Reversed(Enum):
    DECLINED = "declined"
    APPROVED = "approved"


@pytest.mark.parametrize("profile", ["dotnet", "python"])
@pytest.mark.parametrize("enum", [Written, Verdict])
async def test_auto_counts_from_0_for_our_own_dotnet_api_too(enum, profile):
    spans = await record(lambda: returning(lambda v: [v, v is enum.APPROVED]), *enum, profile=profile)
    result = await replay_async(spans, giving(lambda v: [v, v is Verdict.APPROVED], Verdict))
    assert result.passed, str(result)
    wrong = await replay_async(spans, giving(lambda v: [Verdict.DECLINED, v is Verdict.APPROVED], Verdict))
    assert len(wrong.comparison.divergences) == 1


def asking(answer_type, approves):
    class Ask(Executor):
        @handler
        async def ask(self, n: int, ctx: WorkflowContext) -> None:
            await ctx.request_info(n, answer_type)

        @response_handler
        async def take(self, original_request: int, answer: answer_type, ctx: WorkflowContext[Never, bool]) -> None:
            await ctx.yield_output(approves(answer))

    return WorkflowBuilder(start_executor=Ask("ask")).build()


@dataclass
class Ruling:
    verdict: Written


@pytest.mark.parametrize(
    ("annotation", "approved"),
    [(Reversed, Reversed.APPROVED), (str, "approved"), (Literal["declined", "approved"], "approved")],
)
@pytest.mark.parametrize("answer", Written)
async def test_the_users_names_of_an_enum_hold_for_answers(annotation, approved, answer):
    names = ["approved", "declined"]
    spans = await record(lambda: asking(Ruling, lambda r: r.verdict == 0), 1, answers=[Ruling(answer)])
    port = asking(make_dataclass("Ruling", [("verdict", annotation)]), lambda r: r.verdict == approved)
    assert not await replay_async(spans, port)
    result = await replay_async(spans, port, enums={"Verdict": names})
    assert result.passed, str(result)
    if annotation in (Reversed, str):
        spans = await record(lambda: asking(Written, lambda v: v == 0), 1, answers=[answer])
        port, name = asking(annotation, lambda v: v == approved), "Reversed" if annotation is Reversed else "Written"
        assert not await replay_async(spans, port)
        result = await replay_async(spans, port, enums={name: names})
        assert result.passed, str(result)


async def test_a_dotnet_ports_answer_is_known_by_the_type_in_its_envelope():
    def build(answer_type, approved):
        port = dotnet.RequestPort.Create(int, answer_type, "ask")
        end = dotnet.BindAsExecutor(lambda v: v == approved, "end", messageType=answer_type, resultType=bool)
        return dotnet.WorkflowBuilder(port).AddEdge(port, end).WithOutputFrom(end).Build()

    spans = await record(lambda: build(Written, 0), 1, answers=[Written.APPROVED], profile="dotnet")
    options = {"enums": {"Written": ["approved", "declined"]}}
    result = await replay_async(spans, build(str, "approved"), **options)
    assert result.passed, str(result)
    assert (await replay_async(spans, build(str, "declined"), **options)).comparison.divergences


class State(Enum):
    Open = auto()
    OnHold = auto()


class PortState(Enum):
    OPEN = auto()
    ON_HOLD = auto()


@pytest.mark.parametrize("profile", ["dotnet", "python"])
@pytest.mark.parametrize(("wrap", "field"), [(lambda s: {"id": 1, "state": s}, "state"), (lambda s: s, "State")])
async def test_diff_does_not_fault_the_names_of_an_auto_enum_for_their_capitals(profile, wrap, field):
    before = await record(lambda: returning(lambda n: wrap(State.OnHold)), 1, profile=profile)
    wrong, right = [await record(lambda s=state: giving(lambda n: wrap(s)), 1) for state in PortState]
    assert "If that is an enum" in diff(before, right).unchecked[0].reason
    assert diff(before, right, enums={field: ["Open", "OnHold"]}).behaved_alike
    assert {verdict(diff(before, wrong, enums=names)) for names in ({}, {field: ["Open", "OnHold"]})} == {"differs"}


async def test_inputs_pair_and_prove_the_names_of_an_auto_enum():
    inputs = [{"id": n, "state": state} for n, state in enumerate(State)]
    theirs = [{"id": n, "state": state} for n, state in enumerate(PortState)][::-1]
    before = await record(lambda: returning(lambda m: m), *inputs)
    assert diff(before, await record(lambda: giving(lambda m: m), *theirs)).behaved_alike
    wrong = diff(before, await record(lambda: giving(lambda m: m | {"state": PortState.OPEN}), *theirs))
    assert [(found.session, found.path) for found in wrong.divergences] == [(2, "state")]


async def test_a_text_that_the_port_puts_in_capitals_differs():
    before = await in_csharp(lambda name: {"id": 1, "name": name}, "Ben")
    after = await record(lambda: giving(lambda name: {"id": 1, "name": name.upper()}), "Ben")
    assert verdict(diff(before, after)) == "differs"


async def test_members_of_two_enums_are_not_alike_for_having_one_number():
    before, after = await in_csharp(lambda n: "Open", 1), await record(lambda: giving(lambda n: "Low"), 1)
    assert verdict(diff(before, after, enums={"State": ["Open"], "Risk": ["Low"]})) == "differs"


async def test_an_input_keeps_the_extra_fields_that_its_model_allows():
    class Event(pydantic.BaseModel, extra="allow"):
        kind: str

    def build():
        return giving(lambda event: event.model_extra, takes=Event)

    result = await replay_async(await record(build, Event(kind="paid", Rate=1.5, tags=["a"])), build)
    assert result.passed, str(result)


Approved, Rejected = (make_dataclass(name, ["order_id"]) for name in ("Approved", "Rejected"))
Kept, Lost = (make_dataclass(name, ["order_id", ("kind", str, name)]) for name in ("Kept", "Lost"))


def deciding(api, value, declared):
    if api == "dotnet":
        step = dotnet.BindAsExecutor(lambda n: value, "a", messageType=int, resultType=declared)
        return dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build()

    @executor(id="a")
    async def step(n: int, ctx: WorkflowContext[Never, declared]) -> None:
        await ctx.yield_output(value)

    return WorkflowBuilder(start_executor=step).build()


@pytest.mark.parametrize("api", ["python", "dotnet"])
async def test_an_output_that_could_be_of_two_classes_does_not_pass(api):
    spans = await record(lambda: deciding("python", Approved(1), Approved), 1)
    port = deciding(api, Rejected(1), Approved | Rejected)
    result = await replay_async(spans, port)
    assert verdict(result.comparison) == "not checked"
    assert "whether an output of 'a' is Approved or Rejected" in str(result)
    allowed = await replay_async(spans, port, allow_unseen=["a"])
    assert (allowed.passed, "Approved or Rejected" in allowed.comparison.not_compared[0]) == (True, True)
    assert verdict((await replay_async(spans, deciding(api, Rejected(2), Approved | Rejected))).comparison) == "differs"


@pytest.mark.parametrize(
    ("value", "declared"),
    [(Kept(1), Kept | Lost), (Kept(1), Approved | Rejected | Kept), ("later", Approved | Rejected | str)],
)
async def test_an_output_whose_fields_show_its_class_passes(value, declared):
    spans = await record(lambda: deciding("python", value, declared), 1)
    assert await replay_async(spans, deciding("python", value, declared))


async def test_a_returned_output_is_known_by_the_class_that_its_send_names():
    spans = await record(lambda: deciding("dotnet", Approved(1), Approved | Rejected), 1, profile="dotnet")
    assert await replay_async(spans, deciding("dotnet", Approved(1), Approved | Rejected))
    assert not await replay_async(spans, deciding("dotnet", Rejected(1), Approved | Rejected))


async def test_another_class_is_no_new_name_where_the_port_has_both():
    def build(choose):
        @executor
        async def a(n: int, ctx: WorkflowContext[Approved | Rejected]) -> None:
            await ctx.send_message(choose(n)(n))

        @executor
        async def b(decision: Approved | Rejected, ctx: WorkflowContext[Never, int]) -> None:
            await ctx.yield_output(decision.order_id)

        return WorkflowBuilder(start_executor=a).add_edge(a, b).build()

    def wrong():
        return build(lambda n: Approved if n < 2 else Rejected)

    spans = await record(lambda: build(lambda n: Approved), 1, 2)
    for result in (diff(spans, await record(wrong, 1, 2)), (await replay_async(spans, wrong)).comparison):
        assert [(found.session, found.topic) for found in result.divergences] == [(2, "sent")]
