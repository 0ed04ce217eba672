"""Workflow metrics. They come from what the engine reports, so no profile, sampler or span option changes them."""

import os
import re
from collections.abc import Callable, Iterator, Sized
from functools import lru_cache
from time import perf_counter
from weakref import WeakSet

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, NoOpMeterProvider, Observation

from twinflow._core.call import Call
from twinflow._core.findings import Halt
from twinflow._core.messages import Verdict
from twinflow._core.observer import Recovery
from twinflow._core.usage import Counts
from twinflow._telemetry.application_log import log_failure
from twinflow._telemetry.process import after_fork
from twinflow._telemetry.providers import QuickProvider, is_stand_in, once_per_provider
from twinflow._telemetry.type_names import qualified_name_of
from twinflow._version import __version__

Attributes = dict[str, str | int]

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
WORK_BUCKETS = (
    *(float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2.5, 5)),
    *(10, 30, _MINUTE, 2 * _MINUTE, 5 * _MINUTE, 10 * _MINUTE, 30 * _MINUTE, _HOUR, 4 * _HOUR),
)
WAIT_BUCKETS = (
    *(0.01, 0.1, 1, 5, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 4, 8, 16)),
    *(days * _DAY for days in (1, 2, 4, 7, 14, 30)),
)

# The documented statuses, which the release profiles spell otherwise.
_DELIVERY_STATUS: dict[Verdict, str] = {
    "delivered": "delivered",
    "buffered": "buffered",
    "type_mismatch": "dropped type mismatch",
    "target_mismatch": "dropped target mismatch",
    "condition_false": "dropped condition false",
    "none_selected": "dropped condition false",
    "exception": "exception",
}
_UUID = re.compile(r"[0-9a-f]{8}([-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}", re.IGNORECASE)
MAX_WORKFLOW_NAMES = 500
_OTHER_NAMES = "_OTHER"


@lru_cache(maxsize=4096)
def _stable(name: str) -> str:
    """A name without the generated id that it may hold, as that of an unnamed agent does."""
    return _UUID.sub("*", name)


class Instruments:
    """One provider's instruments.

    An SDK counter takes microseconds to add to. So counts are kept in plain dicts, which are read on collection.
    """

    def __init__(self, provider: MeterProvider) -> None:
        self._is_quick = isinstance(provider, QuickProvider)
        meter = (provider.quick if isinstance(provider, QuickProvider) else provider.get_meter)("twinflow", __version__)
        self._process: Attributes = {}
        self._workflows: dict[str | None, WorkflowMetrics] = {}

        def seconds(name: str, description: str, buckets: tuple[float, ...] = WORK_BUCKETS) -> Histogram:
            made: Histogram = meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=buckets
            )
            return made

        def observe(
            create: Callable[..., object],
            name: str,
            unit: str,
            description: str,
            read: "Callable[[WorkflowMetrics], Iterator[tuple[int, Attributes]]]",
        ) -> None:
            def callback(_: CallbackOptions) -> list[Observation]:
                workflows = list(self._workflows.values())
                return [
                    Observation(value, each.named | more | self._process)
                    for each in workflows
                    for value, more in read(each)
                ]

            create(name, [callback], unit, description)

        self.run_duration = seconds("gen_ai.invoke_workflow.duration", "Duration of a run, from an input to a halt.")
        self.executor_duration = seconds("twinflow.executor.duration", "Time that an executor took over one message.")
        self.checkpoint_duration = seconds("twinflow.checkpoint.duration", "Time to encode and store a checkpoint.")
        self.request_wait = seconds("twinflow.request.wait", "Time from a request to its answer.", WAIT_BUCKETS)
        total, level = meter.create_observable_counter, meter.create_observable_up_down_counter
        observe(total, "twinflow.runs", "{run}", "Runs that have halted.", WorkflowMetrics.read_runs)
        observe(total, "twinflow.messages.routed", "{message}", "Verdicts of edges.", WorkflowMetrics.read_routes)
        observe(
            total, "twinflow.recoveries", "{recovery}", "Retries, deadlines, resumes.", WorkflowMetrics.read_recoveries
        )
        # Chat clients record `gen_ai.client.token.usage` themselves, and under that name these would count twice.
        observe(total, "twinflow.token.usage", "{token}", "Tokens that models reported.", WorkflowMetrics.read_tokens)
        observe(level, "twinflow.requests.pending", "{request}", "Unanswered requests.", WorkflowMetrics.read_pending)
        observe(level, "twinflow.sessions.open", "{session}", "Sessions in this process.", WorkflowMetrics.read_open)

    def restart_in_child(self) -> None:
        """What has been counted so far is the parent's to report. A child that runs nothing reports nothing."""
        if (self._workflows or self._process) and not self._is_quick:
            # The application's readers remember the parent's sums, and would take a fall to zero as a negative delta.
            self._process = {"process.pid": os.getpid()}
        self._workflows = {}

    def of_workflow(self, name: str | None) -> "WorkflowMetrics":
        name = _stable(name) if name else None
        if name not in self._workflows:
            if name is not None and len(self._workflows) >= MAX_WORKFLOW_NAMES:
                name = _OTHER_NAMES
            return self._workflows.setdefault(name, WorkflowMetrics(self, name))
        return self._workflows[name]


class WorkflowMetrics:
    """The measurements of all workflows with one name."""

    def __init__(self, instruments: Instruments, name: str | None) -> None:
        self._instruments = instruments
        self.named: Attributes = {} if name is None else {"gen_ai.workflow.name": name}
        self._of_executor = lru_cache(maxsize=1024)(lambda id: self.named | {"executor.id": _stable(id)})
        self._runs: dict[tuple[str, bool], int] = {}
        self._routes = dict.fromkeys(_DELIVERY_STATUS.values(), 0)
        self._recoveries: dict[tuple[Recovery, str | None], int] = {}
        self._tokens: dict[tuple[str, str, str], int] = {}
        self.sessions: dict[object, Sized] = {}
        """The pending requests of each open session. A sub-workflow's session is part of its parent's."""

    def halted(self, halt: Halt, seconds: float, nested: bool) -> None:
        key = (halt.outcome, nested)
        self._runs.setdefault(key, 0)
        self._runs[key] += 1
        attributes = self.named if halt.failure is None else self.named | _failed_with(halt.failure.error)
        _record(self._instruments.run_duration, seconds, attributes)

    def handled(self, call: Call, began: float, error: BaseException | None) -> None:
        seconds = perf_counter() - began
        attributes = self._of_executor(call.turn.executor_id)
        if isinstance(error, Exception):
            attributes = attributes | _failed_with(error)
        _record(self._instruments.executor_duration, seconds, attributes)

    def routed(self, verdict: Verdict) -> None:
        self._routes[_DELIVERY_STATUS[verdict]] += 1

    def answered(self, executor_id: str, seconds: float) -> None:
        _record(self._instruments.request_wait, seconds, self._of_executor(executor_id))

    def recovered(self, kind: Recovery, executor_id: str | None) -> None:
        key = (kind, executor_id and _stable(executor_id))
        self._recoveries[key] = self._recoveries.get(key, 0) + 1

    def spent(self, executor_id: str, model: str, counts: Counts) -> None:
        for kind in "input", "output":
            key = (_stable(executor_id), model, kind)
            self._tokens[key] = self._tokens.get(key, 0) + counts.get(f"{kind}_token_count", 0)

    def checkpoint_saved(self, seconds: float) -> None:
        _record(self._instruments.checkpoint_duration, seconds, self.named)

    # These run on the reader's thread, so they copy what they loop over.

    def read_runs(self) -> Iterator[tuple[int, Attributes]]:
        for (outcome, nested), count in self._runs.copy().items():
            yield count, {"twinflow.outcome": outcome, "twinflow.nested": nested}

    def read_routes(self) -> Iterator[tuple[int, Attributes]]:
        for status, count in self._routes.copy().items():
            if count:
                yield count, {"edge_group.delivery_status": status}

    def read_recoveries(self) -> Iterator[tuple[int, Attributes]]:
        for (kind, executor_id), count in self._recoveries.copy().items():
            yield count, {"twinflow.recovery.kind": kind, **({"executor.id": executor_id} if executor_id else {})}

    def read_tokens(self) -> Iterator[tuple[int, Attributes]]:
        for (executor_id, model, kind), count in self._tokens.copy().items():
            yield count, {"executor.id": executor_id, "gen_ai.response.model": model, "gen_ai.token.type": kind}

    def read_pending(self) -> Iterator[tuple[int, Attributes]]:
        yield sum(map(len, self.sessions.copy().values())), {}

    def read_open(self) -> Iterator[tuple[int, Attributes]]:
        yield len(self.sessions), {}


def _record(histogram: Histogram, seconds: float, attributes: Attributes) -> None:
    try:
        histogram.record(seconds, attributes)
    except Exception as error:
        log_failure("The meter provider", type(error).__name__)


def _failed_with(error: Exception) -> Attributes:
    return {"error.type": qualified_name_of(type(error))}


_INSTRUMENTS: WeakSet[Instruments] = WeakSet()


@once_per_provider  # A meter keeps only the first callback that it is given for a name.
def _instruments_of(provider: MeterProvider) -> Instruments | None:
    if isinstance(provider, NoOpMeterProvider) or is_stand_in(provider):
        return None
    try:
        instruments = Instruments(provider)
    except Exception as error:
        log_failure("The meter provider", type(error).__name__)
        return None
    _INSTRUMENTS.add(instruments)
    return instruments


def workflow_metrics(name: str | None) -> WorkflowMetrics | None:
    """None while the application has no meter provider."""
    instruments = _instruments_of(metrics.get_meter_provider())
    return None if instruments is None else instruments.of_workflow(name)


def _restart_in_child() -> None:
    for instruments in list(_INSTRUMENTS):
        instruments.restart_in_child()


after_fork(_restart_in_child)
