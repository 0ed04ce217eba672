"""`twinflow demo`."""

import asyncio
import tempfile
from pathlib import Path

import click

from twinflow.cli._demo import dotnet_api, python_api
from twinflow.cli._demo.orders import PurchaseOrder, Review
from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import BadInput
from twinflow.cli._tracing import WHY_NO_SPANS, SpanKeeper
from twinflow.cli._tree import print_tree
from twinflow.traces import NoWorkflowSpansError

_ORDER = PurchaseOrder("A-1042", quantity=3, unit_price=800)
_EXAMPLES = 20
_INTRODUCTION = """\
An order-approval workflow, written once in each API and run on one engine:

             +-> stock  -+             +-> ship                (both checks pass)
    receive -+           +-> assess ---+
             +-> credit -+             +-> manager -> settle   (a person decides)

Each line of a trace is a span, and "<- #5" is a link to the span on line 5."""


@click.command("demo")
def command() -> None:
    """Run an order-approval workflow in both APIs, and compare them.

    Needs no server and no network. Telemetry is also exported if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    for line in _INTRODUCTION.splitlines():
        echo(line)
    # Before tracing starts, so that the checks' many runs are not exported.
    verdicts = _check_parity()
    keeper = SpanKeeper()
    for title, api in (("The .NET API", dotnet_api), ("The Python API", python_api)):
        _heading(title)
        outputs = asyncio.run(api.process(_ORDER, _approve))
        echo(f"Result: {', '.join(outputs)}.")
        echo()
        spans, _ = keeper.take()
        if not spans:
            raise BadInput(f"There is no trace to show. {WHY_NO_SPANS}")
        print_tree(spans)
    _heading("Do they agree? Checked with twinflow.testing on generated orders")
    for verdict in verdicts:
        echo(verdict, fg="green")
    echo()
    echo(f"The code is in {Path(python_api.__file__).parent}")
    echo("Trace a script of your own with: twinflow run SCRIPT")


def _heading(title: str) -> None:
    echo()
    echo(title, bold=True)
    echo("-" * len(title))


def _approve(review: Review) -> bool:
    echo(f"Order {review.order.id}, for {review.order.total:,}, is over the limit. The manager is asked, and says yes.")
    return True


def _check_parity() -> list[str]:
    # Imported here, because `twinflow --help` loads every command, and Hypothesis is slow to load.
    from hypothesis import configuration
    from hypothesis import strategies as st

    with tempfile.TemporaryDirectory() as home:
        configuration.set_hypothesis_home_dir(home)  # Or it would leave a cache in the working directory.
        from twinflow.testing import ParityError, assert_alike, assert_same_facts

        orders, answers = (
            st.builds(PurchaseOrder, st.just("A-1"), st.integers(1, 80), st.integers(1, 50)),
            st.booleans(),
        )
        try:
            verdicts = [
                assert_same_facts(dotnet_api.build, inputs=orders, answers=answers, max_examples=_EXAMPLES),
                assert_same_facts(python_api.build, inputs=orders, answers=answers, max_examples=_EXAMPLES),
                assert_alike(
                    dotnet_api.build, python_api.build, inputs=orders, answers=answers, max_examples=_EXAMPLES
                ),
            ]
        except ParityError as error:
            raise click.ClickException(str(error)) from None
        except NoWorkflowSpansError:
            raise BadInput(f"There is no trace to check. {WHY_NO_SPANS}") from None
        except ValueError as error:  # A malformed telemetry variable.
            raise BadInput(str(error)) from None
    return [
        f"{label:<12}{verdict}" for label, verdict in zip((".NET API", "Python API", "Both"), verdicts, strict=True)
    ]
