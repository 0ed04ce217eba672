"""Loads a session into a graph that has changed since it was saved, if all that it holds still has a place."""

from typing import Any

from twinflow._core.graph import Edge
from twinflow._core.joins import Join
from twinflow._core.messages import Route
from twinflow._core.session import Session
from twinflow._core.session_wire import SessionWire
from twinflow._core.wire import Json


class NoPlace(Exception):
    """Its text says what the new graph lacks."""


class RefittingWire(SessionWire):
    """Edges are stored by their index, which no longer holds. They are found again by what they connect."""

    def load_session(self, data: Json) -> Session:
        saved = {key for part in ("fields", "snapshots") for key, value in data.get(part, {}).items() if key and value}
        busy = {turn["executor_id"] for turn in data.get("turns", ())} | data["inboxes"].keys()
        askers = {request["executor_id"] for request in data["requests"].values()}
        for role, keys in ("waits for an answer", askers), ("has messages queued", busy), ("has saved fields", saved):
            for key in keys - self._graph.nodes.keys():
                raise NoPlace(f"executor {key!r} is gone, and {role}")
        known = {part: {k: v for k, v in data.get(part, {}).items() if k in self._graph.nodes} for part in _BY_EXECUTOR}
        session = super().load_session(data | known)
        for join in [join for join in session.joins.values() if not join.missing]:
            session.release(join)
        return session

    def _child(self, child_id: str) -> SessionWire:
        if child_id not in self._graph.nodes or self._graph.nodes[child_id].child is None:
            raise NoPlace(f"the sub-workflow {child_id!r} is gone, and has a session")
        return super()._child(child_id)

    def _load_join(self, data: Json) -> Join:
        arrivals = self._load_boxes(dict(data["arrivals"]))
        fitting = [edge for edge in self._graph.edges if edge.kind == "fan_in" and arrivals.keys() <= set(edge.sources)]
        fitting = [edge for edge in fitting if data.get("target") in (None, edge.targets[0])]
        if len(fitting) != 1:
            raise NoPlace(f"the join that holds messages from {', '.join(map(repr, arrivals))} is gone")
        return Join(fitting[0], arrivals)

    def _load_routes(self, message: Json) -> list[Route]:
        routes, source = [], message.get("source")
        for data in message.get("routes", ()):
            if source is None:
                for key in set(data["targets"]) - self._graph.nodes.keys():
                    raise NoPlace(f"executor {key!r} is gone, and has a message queued")
                routes.append(self._load_route(data))
            elif data["verdict"] == "buffered":
                routes.append(self._load_route(data | {"edge": self._edge(source, data, is_join=True).index}))
            elif data["targets"] or "error" in data:
                routes.append(self._load_route(data | {"edge": self._edge(source, data, is_join=False).index}))
        return routes

    def _edge(self, source: str, route: Any, *, is_join: bool) -> Edge:
        targets = route["targets"] or route.get("refused", ())
        edges = [edge for edge in self._graph.outgoing.get(source, ()) if (edge.kind == "fan_in") == is_join]
        for target in targets:
            if not any(edge.leads_to(target) for edge in edges):
                raise NoPlace(f"the edge from {source!r} to {target!r} is gone, and has a message on its way")
        if not edges:
            raise NoPlace(f"the edges from {source!r} are gone, and have a message on its way")
        return next(edge for edge in edges if not targets or edge.leads_to(targets[0]))


_BY_EXECUTOR = ("fields", "snapshots", "nested_stalls")
