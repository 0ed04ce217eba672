"""A whole session as JSON, and the journal entries that bring a saved one up to date."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from attrs import asdict

from twinflow._core.errors import WorkflowException
from twinflow._core.findings import Loss
from twinflow._core.graph import Graph
from twinflow._core.joins import Join
from twinflow._core.session import Session
from twinflow._core.turn import LEFT, Turn
from twinflow._core.unfinished import Owed, Receipt, Setback, Unfinished
from twinflow._core.usage import Tally, dump_tally, load_tally
from twinflow._core.wire import Codec, Json, Wire, dump_stalls, load_stalls


class SessionWire(Wire):
    """`open_codec` is for what no handler declares: outputs and run arguments. Failing to save these fails no run."""

    def __init__(self, graph: Graph, codec: Codec, open_codec: Codec | None = None) -> None:
        super().__init__(graph, codec)
        self._open_codec = open_codec or codec

    def dump_session(self, session: Session, *, owed_from: int | None = 0) -> Json:
        """`owed_from` leaves out the first owed items, which are stored elsewhere. None leaves out all receipts too."""
        unfinished, codec = None if owed_from is None else session.unfinished, self._codec
        data: Json = {
            "id": session.id,
            "step": session.step,
            "last_input_step": session.last_input_step,
            "state": session.state.dump(codec.encode),
            "held": [self._dump_message(message, routes=True) for message in session.held],
            "inboxes": self._dump_boxes(session.inboxes),
            "joins": [self._dump_join(join) for join in session.joins.values()],
            "requests": {request.id: self.dump_request(request) for request in session.requests.values()},
            "snapshots": {key: self._encode_snapshot(key, snapshot) for key, snapshot in session.snapshots.items()},
            "nested_stalls": {key: dump_stalls(stalls) for key, stalls in session.nested_stalls.items()},
            "losses": [asdict(loss) for loss in session.losses],
        }
        if session.fields:
            data["fields"] = dict(session.fields)
        if session.children:
            data["children"] = {key: self._child(key).dump_session(child) for key, child in session.children.items()}
        if session.turns:
            data["turns"] = [self._dump_open_turn(turn) for turn in session.turns]
            data["shared"] = session.state.dump_open(_unfinished_turns(session), codec.encode)
        if unfinished is not None:
            data["unfinished"] = self._dump_unfinished(unfinished, owed_from or 0)
        if session.left_steps:
            left = session.left_steps.items()
            data["left_steps"] = {key: {name: dump_steps(steps) for name, steps in by.items()} for key, by in left}
        if session.arguments or session.missing_arguments:
            data["arguments"] = {name: self.try_encode(value) for name, value in session.arguments.items()}
            data["arguments"] |= {name: [] for name in session.missing_arguments}
            data["arguments_id"] = session.arguments_id
        if session.agent_calls:
            data["agent_calls"] = list(session.agent_calls)
        if session.spent:
            data["spent"] = list(session.spent)
        if session.usage:
            data["usage"] = dump_tally(session.usage)
        return data

    def load_session(self, data: Json) -> Session:
        session, codec = Session(self._graph, data["id"]), self._codec
        session.step, session.last_input_step = data["step"], data["last_input_step"]
        session.state.load(data["state"], codec.decode)
        session.state.load_open(data.get("shared", []), codec.decode)
        session.held = [self._load_message(message) for message in data["held"]]
        session.inboxes = self._load_boxes(data["inboxes"])
        session.joins = {join.edge.index: join for join in map(self._load_join, data["joins"])}
        session.requests = {key: self.load_request(request) for key, request in data["requests"].items()}
        session.snapshots = {key: self._decode_snapshot(key, snapshot) for key, snapshot in data["snapshots"].items()}
        session.nested_stalls = {key: load_stalls(stalls) for key, stalls in data["nested_stalls"].items()}
        session.losses = [Loss(**loss) for loss in data["losses"]]
        # Version 1.0 keeps sub-workflows among the snapshots, and on Temporal their executors' fields too, under "".
        child_ids = [key for key in session.snapshots if key and self._graph.nodes[key].child is not None]
        children = data.get("children", {}) | {key: session.snapshots.pop(key) for key in child_ids}
        session.children = {key: self._child(key).load_session(child) for key, child in children.items()}
        fields = data.get("fields", {}) | session.snapshots.pop("", {})
        session.fields = {key: saved for key, saved in fields.items() if saved is not None}
        session.turns = [self._load_open_turn(turn) for turn in data.get("turns", ())]
        session.unfinished = self._load_unfinished(data["unfinished"]) if "unfinished" in data else None
        session.left_steps = {origin: dict(by_executor) for origin, by_executor in data.get("left_steps", {}).items()}
        arguments = data.get("arguments", {})
        session.arguments = {name: self._open_codec.decode(v[0], name) for name, v in arguments.items() if v}
        session.missing_arguments = tuple(name for name, value in arguments.items() if not value)
        session.arguments_id = data.get("arguments_id", "")
        session.agent_calls = data.get("agent_calls", ())
        session.spent = tuple(data.get("spent", ()))
        session.usage = load_tally(data.get("usage", []))
        return session

    def dump_finished_turn(self, session: Session, turn: Turn) -> Json:
        """The journal entry for a turn that has finished before its superstep."""
        key = turn.executor_id
        entry = {"turn": key, "outcome": self._dump_finished(turn), "fields": session.fields.get(key)}
        others = [other for other in _unfinished_turns(session) if other.executor_id != key] if turn.writes else []
        entry["shared"] = session.state.dump_open(others, self._codec.encode, turn)
        if key in session.snapshots:
            entry["snapshot"] = self._encode_snapshot(key, session.snapshots[key])
        if session.usage:
            entry["usage"] = dump_tally(session.usage)
        return entry

    def apply(self, session: Session, entry: Json) -> Session:
        """The session after one entry of its journal. The entry's `path` leads to a sub-workflow."""
        if entry["path"]:
            child_id, *path = entry["path"]
            child = session.children.get(child_id) or Session(self._child(child_id)._graph, session.id)
            session.children[child_id] = self._child(child_id).apply(child, entry | {"path": path})
            _catch_up(
                session.usage,
                {(f"{child_id}/{key}", model): n for (key, model), n in session.children[child_id].usage.items()},
            )
            return session
        if "session" in entry:
            return self.load_session(entry["session"])
        if not session.turns:
            if self._graph.has_taken_joins:
                session.release_taken(None)
            session.begin_step()
            session.hand_out(None)
        key = entry["turn"]
        turn = next(turn for turn in session.turns if turn.executor_id == key)
        if "steps" in entry:
            turn.steps = (turn.steps or {}) | entry["steps"]
            return session
        self._load_finished(entry["outcome"], turn)
        session.state.load_open(entry["shared"], self._codec.decode)
        if entry["fields"] is not None:
            session.fields[key] = entry["fields"]
        _catch_up(session.usage, load_tally(entry.get("usage", [])))
        if "snapshot" in entry:
            session.snapshots[key] = self._decode_snapshot(key, entry["snapshot"])
        return session

    def dump_owed(self, items: Iterable[Owed]) -> list[Json]:
        dumped = []
        for item in items:
            item.encoded = item.encoded or self.try_encode(item.value)
            told = {"request": item.request_id} if item.request_id else {"as": item.designation, "value": item.encoded}
            dumped.append({"executor_id": item.executor_id, "step": item.step, "call": item.call, **told})
        return dumped

    def load_owed(self, items: list[Json]) -> list[Owed]:
        """An output that could not be saved comes back with no designation."""
        loaded = []
        for data in items:
            item = Owed(data["executor_id"], data["step"], request_id=data.get("request"), call=data["call"])
            if data.get("as") and data["value"]:
                where = f"an output of {item.executor_id!r}"
                item.value, item.designation = self._open_codec.decode(data["value"][0], where), data["as"]
            loaded.append(item)
        return loaded

    def _dump_join(self, join: Join) -> Json:
        arrivals = list(map(list, self._dump_boxes(join.arrivals).items()))
        return {"edge": join.edge.index, "target": join.edge.targets[0], "arrivals": arrivals}

    def _load_join(self, data: Json) -> Join:
        return Join(self._graph.edges[data["edge"]], self._load_boxes(dict(data["arrivals"])))

    def _child(self, child_id: str) -> SessionWire:
        graph = self._graph.nodes[child_id].child
        assert graph is not None
        return type(self)(graph, self._codec, self._open_codec)

    def try_encode(self, value: Any) -> list[Any]:
        """The encoded value in a list, which is empty if it cannot be saved."""
        try:
            return [self._open_codec.encode(value, "it")]
        except WorkflowException:
            return []

    def _encode_snapshot(self, executor_id: str, snapshot: Any) -> Any:
        return self._codec.encode(snapshot, f"the saved fields of {executor_id!r}")

    def _decode_snapshot(self, executor_id: str, data: Any) -> Any:
        return self._codec.decode(data, f"the saved fields of {executor_id!r}")

    def _dump_open_turn(self, turn: Turn) -> Json:
        if turn.is_finished:
            return {
                "executor_id": turn.executor_id,
                "step": turn.step,
                "inbox": [],
                "outcome": self._dump_finished(turn),
            }
        return self.dump_turn(turn) | {"steps": dump_steps(turn.steps or {})}

    def _load_open_turn(self, data: Json) -> Turn:
        turn = self.load_turn(data)
        turn.steps = data.get("steps") or None
        if "outcome" in data:
            self._load_finished(data["outcome"], turn)
        return turn

    def _dump_finished(self, turn: Turn) -> Json:
        owed = self.dump_owed(turn.extras.owed) if turn.extras is not None else []
        return self.dump_outcome(turn) | {"owed": owed, "sources": [message.source for message in turn.inbox]}

    def _load_finished(self, data: Json, turn: Turn) -> None:
        self.load_outcome(data, turn)
        turn.inbox = [self._load_message({"value": None, "source": source}) for source in data["sources"]]
        turn.is_finished = True
        if data["owed"]:
            turn.more().owed = self.load_owed(data["owed"])

    def _dump_unfinished(self, unfinished: Unfinished, owed_from: int) -> Json:
        return {
            "key": unfinished.key,
            "message": unfinished.message and self._dump_receipt(unfinished.message),
            "answers": {key: self._dump_receipt(receipt) for key, receipt in unfinished.answers.items()},
            "owed": self.dump_owed(unfinished.owed[owed_from:]),
            "setback": unfinished.setback and asdict(unfinished.setback),
            "calls": unfinished.calls,
            "has_steps": unfinished.has_steps,
        }

    def _load_unfinished(self, data: Json) -> Unfinished:
        return Unfinished(
            key=data["key"],
            message=data["message"] and self._load_receipt(data["message"]),
            answers={key: self._load_receipt(receipt) for key, receipt in data["answers"].items()},
            owed=self.load_owed(data["owed"]),
            setback=data["setback"] and Setback(**data["setback"]),
            calls=data["calls"],
            has_steps=data.get("has_steps", False),
        )

    def _dump_receipt(self, receipt: Receipt) -> Json:
        request = receipt.request and self.dump_request(receipt.request)
        return {"digest": receipt.digest, "request": request, "step": receipt.step}

    def _load_receipt(self, data: Json) -> Receipt:
        return Receipt(None, data["digest"], data["request"] and self.load_request(data["request"]), data["step"])


def _catch_up(tally: Tally, seen: Tally) -> None:
    """Counts only grow, so the greater one is the later."""
    tally |= {key: n for key, n in seen.items() if sum(n.values()) > sum(tally.get(key, {}).values())}


def _unfinished_turns(session: Session) -> list[Turn]:
    return [turn for turn in session.turns if not turn.is_finished]


def dump_steps(steps: dict[str, Any]) -> Json:
    """Without those that are still running."""
    ended = {key: step for key, step in steps.items() if isinstance(step, list | str)}
    return ended | {LEFT: [dump_steps(steps[LEFT][0])]} if LEFT in ended else ended
