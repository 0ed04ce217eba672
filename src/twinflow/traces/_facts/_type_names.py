"""Type names between runtimes. Facts hold Python's name for a built-in type, and otherwise the fullest name seen."""

import re
from functools import lru_cache

from twinflow.profiles import CLR_NAMES

PORT = "RequestInfoExecutor"
RESPONSE_WRAPPER = "ExternalResponse"
RESPONSE_WRAPPER_TYPE = "Microsoft.Agents.AI.Workflows.ExternalResponse"
TURN_TOKEN = "TurnToken"
AGENT_HOSTS = ("AIAgentHostExecutor", "AgentExecutor")
FLAT_HOST = "WorkflowHostExecutor"

_FROM_CLR = {
    **{clr: name for name, clr in reversed(list(CLR_NAMES.items()))},
    **dict.fromkeys(("System.Int16", "System.Int32", "System.Int64"), "int"),
    **dict.fromkeys(("System.Single", "System.Double"), "float"),
}

_BUILT_IN = re.compile(
    r"System\.|Microsoft\.(Agents|Extensions)\.AI\.|MessageType\.|(datetime|uuid|collections)\."
    r"|(list|dict|defaultdict|OrderedDict|Counter|set|tuple|object|bytes|NoneType|WorkflowMessage)$"
)


def from_clr(name: str) -> str:
    return _FROM_CLR.get(name.partition("`")[0], name)


def to_clr(name: str) -> str:
    return CLR_NAMES.get(name, name)


@lru_cache(maxsize=4096)
def bare(name: str) -> str:
    """`Order` for `shop.Order` or `Shop.Models+Order`, and `Box` for a `Box<T>`."""
    return re.split(r"[.+]", name.partition("`")[0])[-1]


def is_common(name: str) -> bool:
    """Whether it is a built-in type or one of the agents', which a port may use in the place of several others."""
    return name.islower() or name in ("Message", "ChatMessage", "AgentExecutorRequest", "AgentExecutorResponse")


def is_class(name: str) -> bool:
    """Whether it is a class of the user's, and not one of a runtime."""
    return not _BUILT_IN.match(name)


def is_scalar(name: str) -> bool:
    """Whether both runtimes have this very type, so that another name means another value."""
    return name in ("int", "float", "str", "bool")
