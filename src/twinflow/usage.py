"""Adds to a run's token totals the calls that twinflow cannot see. It serves both APIs, and needs no extra."""

from twinflow._agents.tokens.threads import follow_into_pools
from twinflow._core.usage import PAYER

__all__ = ["report_usage"]

follow_into_pools()


def report_usage(model: str, *, input_tokens: int = 0, output_tokens: int = 0, **details: int) -> None:
    """Count a call that went through no `agent_framework` client or agent, for the executor whose turn this is.

    Call it in a handler, a step or a tool, or in a task or a pool's job that one of those waits for. Outside a turn
    it does nothing, so code that calls it can be used anywhere.

    Args:
        model: The key for `TokenUsage.by_model`.
        input_tokens: The tokens of the prompt.
        output_tokens: The tokens of the reply.
        **details: Other counts for `TokenUsage.details`, such as `cache_read_input_token_count`.

    Raises:
        TypeError: `model` is not a string, or a count is not an `int`.
        ValueError: A count is negative.

    Example:
        ```python
        reply = await sdk.responses.create(model="gpt-5", input=text)
        report_usage(reply.model, input_tokens=reply.usage.input_tokens, output_tokens=reply.usage.output_tokens)
        ```
    """
    if not isinstance(model, str):
        raise TypeError(f"report_usage takes the model's name first, as a string, and not {model!r}.")
    for name, count in {"input_tokens": input_tokens, "output_tokens": output_tokens, **details}.items():
        if type(count) is not int:
            raise TypeError(f"{name} is a count of tokens, so it must be an int, and not {count!r}.")
        if count < 0:
            raise ValueError(f"{name} is a count of tokens, so it cannot be {count}.")
    if (payer := PAYER.get()) is not None:
        counts = {"input_token_count": input_tokens, "output_token_count": output_tokens, **details}
        payer.spend(model or "unknown", counts)
