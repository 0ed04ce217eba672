"""The loans service in the Python API: the draft of `twinflow scaffold`, filled in from Program.cs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Never

from agent_framework import Agent, BaseChatClient, FunctionInvocationLayer, Message

from twinflow import (
    AgentExecutor,
    AgentExecutorResponse,
    Case,
    Default,
    Executor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    clr_name,
    handler,
    response_handler,
)

EMPLOYERS = {"Fabrikam": 2016, "Müller & Söhne": 2021, "Northwind": 2024}


class Purpose(Enum):
    CAR = "car"
    HOME_IMPROVEMENT = "home_improvement"
    EDUCATION = "education"
    CONSOLIDATION = "consolidation"


class Verdict(Enum):
    APPROVED = "approved"
    DECLINED = "declined"


@dataclass(frozen=True)
class Address:
    city: str
    post_code: str


@dataclass(frozen=True)
class Person:
    name: str
    monthly_income: Decimal
    credit_score: int
    address: Address
    employer: str | None


@dataclass(frozen=True)
class Debt:
    lender: str
    monthly_payment: Decimal


@clr_name("Contoso.Loans.LoanApplication")
@dataclass(frozen=True)
class LoanApplication:
    id: str
    applicant: Person
    co_signer: Person | None
    amount: Decimal
    term_months: int
    purpose: Purpose
    debts: list[Debt]
    submitted_at: datetime


@clr_name("Contoso.Loans.Finding")
@dataclass(frozen=True)
class Finding:
    check: str
    points: int
    measure: Decimal
    warning: str | None


@clr_name("Contoso.Loans.Scorecard")
@dataclass(frozen=True)
class Scorecard:
    application_id: str
    amount: Decimal
    points: int
    findings: list[Finding]


@clr_name("Contoso.Loans.Referral")
@dataclass(frozen=True)
class Referral:
    application_id: str
    amount: Decimal
    points: int
    summary: str


@clr_name("Contoso.Loans.Ruling")
@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    amount_cap: Decimal | None
    underwriter: str


@dataclass(frozen=True)
class Offer:
    amount: Decimal
    annual_rate: Decimal
    monthly_payment: Decimal
    valid_until: datetime


@dataclass(frozen=True)
class Decision:
    application_id: str
    verdict: Verdict
    offer: Offer | None
    decided_by: str
    warnings: list[str]


def conclude(application: LoanApplication, card: Scorecard, verdict: Verdict, amount: Decimal, by: str) -> Decision:
    rate = Decimal("0.049" if card.points >= 85 else "0.064" if card.points >= 70 else "0.089")
    if application.purpose is Purpose.EDUCATION:
        rate -= Decimal("0.01")
    payment = round(amount * (1 + rate * application.term_months / 12) / application.term_months, 2)
    offer = Offer(amount, rate, payment, application.submitted_at + timedelta(days=14))
    warnings = [finding.warning for finding in card.findings if finding.warning]
    return Decision(application.id, verdict, offer if verdict is Verdict.APPROVED else None, by, warnings)


@clr_name("Contoso.Loans.Intake")
class Intake(Executor):
    @handler
    async def handle(self, message: LoanApplication, ctx: WorkflowContext[LoanApplication]) -> None:
        debts = [debt for debt in message.debts if debt.monthly_payment > 0]
        application = replace(message, id=message.id.strip().upper(), debts=debts)
        ctx.set_state("application", application)
        await ctx.send_message(application)


@clr_name("Contoso.Loans.CreditCheck")
class CreditCheck(Executor):
    @handler
    async def handle(self, message: LoanApplication, ctx: WorkflowContext[Finding]) -> None:
        score = max(message.applicant.credit_score, message.co_signer.credit_score if message.co_signer else 0)
        points = min(max((score - 500) // 6, 0), 50)
        await ctx.send_message(Finding("credit", points, Decimal(score), "Credit score < 620" if score < 620 else None))


@clr_name("Contoso.Loans.Affordability")
class Affordability(Executor):
    @handler
    async def handle(self, message: LoanApplication, ctx: WorkflowContext[Finding]) -> None:
        income = message.applicant.monthly_income + (message.co_signer.monthly_income if message.co_signer else 0)
        payments = sum(debt.monthly_payment for debt in message.debts) + message.amount / message.term_months
        ratio = round(payments / income, 3)
        bands = [(Decimal("0.2"), 50), (Decimal("0.35"), 35), (Decimal("0.5"), 15)]
        points = next((points for limit, points in bands if ratio <= limit), 0)
        warning = "Payments take over 35% of income" if ratio > Decimal("0.35") else None
        await ctx.send_message(Finding("affordability", points, ratio, warning))


@clr_name("Contoso.Loans.Score")
class Score(Executor):
    @handler
    async def handle(self, message: list[Finding], ctx: WorkflowContext[Scorecard]) -> None:
        application, findings = ctx.get_state("application"), sorted(message, key=lambda finding: finding.check)
        card = Scorecard(application.id, application.amount, sum(finding.points for finding in findings), findings)
        ctx.set_state("scorecard", card)
        await ctx.send_message(card)


@clr_name("Contoso.Loans.Automatic")
class Automatic(Executor):
    def __init__(self, id: str, verdict: Verdict) -> None:
        super().__init__(id)
        self.verdict = verdict

    @handler
    async def handle(self, message: Scorecard, ctx: WorkflowContext[Never, Decision]) -> None:
        await ctx.yield_output(conclude(ctx.get_state("application"), message, self.verdict, message.amount, "rules"))


@clr_name("Contoso.Loans.Brief")
class Brief(Executor):
    @handler
    async def handle(self, message: Scorecard, ctx: WorkflowContext[Message]) -> None:
        applicant = ctx.get_state("application").applicant
        prompt = f"{applicant.name} asks for {message.amount:.2f} and scored {message.points}."
        await ctx.send_message(Message("user", [f"{prompt} Employer: {applicant.employer or 'none'}."]))


@clr_name("Contoso.Loans.Refer")
class Refer(Executor):
    @handler
    async def handle(self, message: AgentExecutorResponse, ctx: WorkflowContext[Referral]) -> None:
        card, summary = ctx.get_state("scorecard"), message.agent_response.messages[-1].text
        await ctx.send_message(Referral(card.application_id, card.amount, card.points, summary))


@clr_name("Microsoft.Agents.AI.Workflows.Specialized.RequestInfoExecutor")
class Underwriter(Executor):
    @handler
    async def handle(self, message: Referral, ctx: WorkflowContext[Ruling]) -> None:
        await ctx.request_info(message, Ruling)

    @response_handler
    async def on_answer(self, original_request: Referral, answer: Ruling, ctx: WorkflowContext[Ruling]) -> None:
        await ctx.send_message(answer)


@clr_name("Contoso.Loans.Decide")
class Decide(Executor):
    @handler
    async def handle(self, message: Ruling, ctx: WorkflowContext[Never, Decision]) -> None:
        application, card = ctx.get_state("application"), ctx.get_state("scorecard")
        amount = card.amount if message.amount_cap is None else min(card.amount, message.amount_cap)
        await ctx.yield_output(conclude(application, card, message.verdict, amount, message.underwriter))


class UnsetClient(FunctionInvocationLayer, BaseChatClient):
    """Put your model's client in its place. A replay needs none."""

    def _inner_get_response(self, **arguments: Any) -> Any:
        raise NotImplementedError("Give the agent a chat client.")


def verify_employer(employer: str) -> str:
    """Looks an employer up in the payroll register."""
    return f"verified since {EMPLOYERS[employer]}" if employer in EMPLOYERS else "unknown"


def goes_to_approve(message: Scorecard) -> bool:
    return message.points >= 70 and message.amount <= 25_000


def goes_to_decline(message: Scorecard) -> bool:
    return message.points < 40


def build(client: BaseChatClient | None = None) -> Workflow:
    instructions = "Check the employer, then advise the underwriter in two sentences."
    agent = Agent(client or UnsetClient(), instructions, name="Analyst", tools=[verify_employer])
    intake, score, brief, referral = Intake("intake"), Score("score"), Brief("brief"), Refer("referral")
    checks = [CreditCheck("credit_check"), Affordability("affordability")]
    approve, decline = Automatic("approve", Verdict.APPROVED), Automatic("decline", Verdict.DECLINED)
    analyst, underwriter = AgentExecutor(agent, id="Analyst_analyst_v2"), Underwriter("underwriter")
    decide = Decide("decide")
    cases = [Case(goes_to_approve, approve), Case(goes_to_decline, decline), Default(brief)]
    builder = WorkflowBuilder(name="loan-decision", start_executor=intake, output_from=[approve, decline, decide])
    builder.add_fan_out_edges(intake, checks)
    builder.add_fan_in_edges(checks, score)
    builder.add_switch_case_edge_group(score, cases)
    builder.add_chain([brief, analyst, referral, underwriter, decide])
    return builder.build()
