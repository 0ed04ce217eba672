"""Where an executor's turns run, for how long, and how often."""

from datetime import timedelta
from random import random
from typing import Any

from attrs import Attribute, field, frozen, validators
from temporalio.common import RetryPolicy

from twinflow._core.policy import Retry
from twinflow._core.wire import Json

_NO_RETRY = RetryPolicy(maximum_attempts=1, maximum_interval=timedelta(seconds=10))


def _seconds(value: float | timedelta) -> float:
    return value.total_seconds() if isinstance(value, timedelta) else float(value)


def _optional_seconds(value: float | timedelta | None) -> float | None:
    return None if value is None else _seconds(value)


def _check_retry(_: object, __: "Attribute[Any]", retry: RetryPolicy | None) -> None:
    if retry is None:
        return
    if not isinstance(retry, RetryPolicy):
        raise TypeError(
            f"retry takes a temporalio.common.RetryPolicy, such as RetryPolicy(maximum_attempts=3), not {retry!r}."
        )
    if (
        retry.maximum_attempts < 0
        or retry.backoff_coefficient < 1
        or not timedelta() < retry.initial_interval <= (retry.maximum_interval or retry.initial_interval)
    ):
        raise ValueError(
            "retry needs maximum_attempts >= 0, backoff_coefficient >= 1 and 0 < initial_interval <= maximum_interval."
        )


@frozen(kw_only=True)
class TurnPolicy:
    """How an executor's turns are run. Times are seconds or timedeltas.

    A `timeout` or `retry` given here takes the place of the one that the builder's `with_policy` gave.

    Args:
        task_queue: The queue whose workers play the turns. By default it is the session's.
        timeout: How long one attempt may take before it fails with `TimeoutError`. By default the builder's.
        retry: How a turn that raised or timed out is tried again. By default as the builder says.
        lost_after: How long a worker may be silent before its turn goes to another.
        max_lost: How many workers one turn may lose before the run fails.
    """

    task_queue: str | None = field(default=None, validator=validators.optional(validators.min_len(1)))
    timeout: float | None = field(
        default=None, converter=_optional_seconds, validator=validators.optional(validators.gt(0))
    )
    retry: RetryPolicy | None = field(default=None, validator=_check_retry)
    lost_after: float = field(default=15.0, converter=_seconds, validator=validators.ge(2))
    max_lost: int = field(default=10, validator=[validators.instance_of(int), validators.gt(0)])


def dump_policy(policy: TurnPolicy) -> Json:
    retry = policy.retry or _NO_RETRY
    return {
        "task_queue": policy.task_queue,
        "timeout": policy.timeout,
        "lost_after": policy.lost_after,
        "max_lost": policy.max_lost,
        "has_retry": policy.retry is not None,
        "max_failures": retry.maximum_attempts,
        "final_errors": list(retry.non_retryable_error_types or ()),
        "backoff": [
            _seconds(retry.initial_interval),
            retry.backoff_coefficient,
            _optional_seconds(retry.maximum_interval),
        ],
    }


def activity_options(policy: Json) -> dict[str, Any]:
    """The server retries without end, because only the worker can tell a failure from a loss, and counts each."""
    first, coefficient, longest = policy["backoff"]
    # The worker enforces the time-out, and may wait as long again for a step's thread. The server's is for a handler
    # that blocks the worker's event loop.
    limit = (
        timedelta(days=365)
        if policy["timeout"] is None
        else timedelta(seconds=2 * policy["timeout"] + policy["lost_after"])
    )
    return {
        "task_queue": policy["task_queue"],
        "start_to_close_timeout": limit,
        "heartbeat_timeout": timedelta(seconds=policy["lost_after"]),
        "retry_policy": RetryPolicy(timedelta(seconds=first), coefficient, longest and timedelta(seconds=longest)),
    }


def plan_retry(policy: Json, own: Retry | None, error: Exception, failures: int) -> tuple[bool, float | None]:
    """Whether to try again, and after how many seconds if not by the server's back-off.

    `own` is the builder's, and `failures` counts this one.
    """
    if own is not None and not policy.get("has_retry", policy["max_failures"] != 1):
        pause = own.pause_after(failures, error, random())
        return pause is not None, pause
    is_final = any(cls.__name__ in policy["final_errors"] for cls in type(error).__mro__)
    return not is_final and not 0 < policy["max_failures"] <= failures, None
