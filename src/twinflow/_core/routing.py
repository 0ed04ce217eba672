"""Selecting: the half of routing that runs users' predicates, and so belongs to the sender's turn."""

from collections.abc import Iterable, Mapping
from inspect import isawaitable

from twinflow._core.actor import Actor
from twinflow._core.findings import Loss, LossReason
from twinflow._core.graph import Edge
from twinflow._core.messages import Message, Route
from twinflow._core.rules import Rules

Actors = Mapping[str, Actor]


def screen(edge: Edge, message: Message, actors: Actors, rules: Rules) -> Route | None:
    """The edge's verdict, or None if that takes `choose`."""
    named, value = message.target, message.value
    decides = edge.arms or edge.selector is not None
    if named is not None and not edge.leads_to(named):
        selects_first = decides and rules.routes_in_send and edge.kind != "direct"
        return None if selects_first else Route(edge, "target_mismatch")
    if edge.kind == "fan_in":
        return _arrive(edge, value, actors[edge.targets[0]], rules)
    if not decides:
        return _deliver(edge, edge.targets if named is None else (named,), value, actors)
    if not rules.routes_in_send:
        for target in edge.targets:
            if actors[target].accepts(value):
                return None
        return Route(edge, "type_mismatch", (), edge.targets)
    return None


async def choose(edge: Edge, message: Message, actors: Actors) -> Route:
    """Ask the edge's conditions or its selector. What they raise becomes the verdict."""
    named, value = message.target, message.value
    chosen: tuple[str, ...] = ()
    selector, arms = edge.selector, edge.arms
    try:
        if selector is not None:
            selection = selector(value, list(edge.targets))
            chosen = _checked(edge, await selection if isawaitable(selection) else selection)
        for arm in arms:
            holds = arm.condition is None or arm.condition(value)
            if holds is not False and (holds is True or (await holds if isawaitable(holds) else holds)):
                chosen = arm.targets
                break
    except Exception as error:
        return Route(edge, "exception", error=error)
    if edge.kind == "direct" and not chosen:
        return Route(edge, "condition_false")
    if named is not None:
        return _deliver(edge, (named,), value, actors) if named in chosen else Route(edge, "target_mismatch")
    return _deliver(edge, chosen, value, actors) if chosen else Route(edge, "none_selected")


def _checked(edge: Edge, selection: Iterable[str]) -> tuple[str, ...]:
    if isinstance(selection, str) or not isinstance(selection, Iterable):
        raise TypeError(
            f"The selector after {edge.sources[0]!r} returned a {type(selection).__name__}. Return a list of targets."
        )
    chosen = tuple(dict.fromkeys(selection))
    for target in chosen:
        if not edge.leads_to(target):
            raise RuntimeError(
                f"The selector after {edge.sources[0]!r} chose {target!r}. Choose from {list(edge.targets)}."
            )
    return chosen


def _deliver(edge: Edge, chosen: tuple[str, ...], value: object, actors: Actors) -> Route:
    for target in chosen:
        if not actors[target].accepts(value):
            break
    else:
        return Route(edge, "delivered", chosen)
    accepts = {target: actors[target].accepts(value) for target in chosen}
    takers = tuple(target for target in chosen if accepts[target])
    refusers = tuple(target for target in chosen if not accepts[target])
    return Route(edge, "delivered" if takers else "type_mismatch", takers, refusers)


def _arrive(edge: Edge, value: object, target: Actor, rules: Rules) -> Route:
    if target.accepts([value] if rules.joins_gather else value):
        return Route(edge, "buffered", edge.targets)
    return Route(edge, "type_mismatch" if rules.joins_gather else "buffered", (), edge.targets)


def find_loss(message: Message, source: str, actors: Actors) -> Loss | None:
    """Why a routed message reached nobody, unless that was ordinary routing."""
    reason: LossReason = "no_edge" if message.target is None else "unknown_target"
    for route in message.routes:
        if not all(actors[target].discards(message.value) for target in route.targets):
            return None
        if route.targets or route.refused:
            reason = "type_mismatch"
        elif route.verdict != "target_mismatch" or route.edge.leads_to(message.target or ""):
            return None
    return Loss(source, type(message.value).__name__, reason, message.target)
