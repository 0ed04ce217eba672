"""A run's arguments for its agents, on their way to the workers. A tool is code, so only its name travels."""

from collections.abc import Mapping
from typing import Any

import orjson

from twinflow._core.wire import Codec, Json
from twinflow._python.runnable import AgentArguments
from twinflow.checkpoints import CheckpointEncodingError
from twinflow.temporal._errors import PayloadError


def name_of_tool(tool: Any) -> str | None:
    """None for a tool that is data, such as the dict that describes a hosted one."""
    return getattr(tool, "name", None) or getattr(tool, "__name__", None)


def seal_arguments(given: Mapping[str, Any], codec: Codec) -> dict[str, bytes]:
    sealed = {}
    for name, value in given.items():
        if name not in AgentArguments.__annotations__:
            raise TypeError(f"{name}= is no argument of a run. Those are {', '.join(AgentArguments.__annotations__)}.")
        if value is None:
            continue
        if name == "tools":
            tools = value if isinstance(value, list | tuple) else [value]
            value = [name_of_tool(tool) or [tool] for tool in tools]
        try:
            sealed[name] = orjson.dumps(codec.encode(value, f"{name}="))
        except CheckpointEncodingError as error:
            raise PayloadError(f"{name}= must be data, since it goes to other processes. {error}") from error.__cause__
    return sealed


def open_arguments(data: Json, codec: Codec, tools: Mapping[str, Any]) -> dict[str, Any]:
    """`tools` are the worker's, by name."""
    arguments = {name: codec.decode(value, f"{name}=") for name, value in data.items()}
    if "tools" in arguments:
        if missing := [tool for tool in arguments["tools"] if isinstance(tool, str) and tool not in tools]:
            raise ValueError(
                f"The run was given the tool {missing[0]!r}, which this worker does not have. Only a tool's name "
                "travels, so pass the tool itself to WorkflowWorker(..., tools=[...]) too."
            )
        arguments["tools"] = [tools[tool] if isinstance(tool, str) else tool[0] for tool in arguments["tools"]]
    return arguments
