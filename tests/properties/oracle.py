"""What the edges must decide, worked out from a scenario by the rules of the two runtimes. It uses no engine code."""

from attrs import frozen

from tests.properties.runs import workflows_in


@frozen
class Decision:
    """`verdict` is `arrives` for a message that a join takes in. `reached` are those who can handle it."""

    edge: dict
    verdict: str
    reached: tuple[str, ...] = ()


def type_name(value):
    return type(value).__name__


def holds(condition, value):
    size = value if isinstance(value, int) else len(value) if isinstance(value, str) else value.Id
    match condition:
        case "raise":
            raise ArithmeticError
        case {"lt": limit}:
            return size < limit
        case {"ge": limit}:
            return size >= limit
        case {"mod": [modulus, remainder]}:
            return abs(size) % modulus == remainder
    return condition != "false"


def listed(ids):
    return [ids] if isinstance(ids, str) else ids


def targets_of(edge):
    if edge["kind"] == "switch":
        return list(dict.fromkeys([*(case["to"] for case in edge["cases"]), edge["default"]]))
    return listed(edge["to"])


def select(edge, value):
    match edge["kind"]:
        case "direct":
            return [edge["to"]] if holds(edge.get("when"), value) else []
        case "multi_select":
            return [target for target, when in zip(edge["to"], edge["when"], strict=True) if holds(when, value)]
        case "switch":
            return [next((case["to"] for case in edge["cases"] if holds(case["when"], value)), edge["default"])]
    return edge["to"]


class Oracle:
    """Executor ids must differ from one nested workflow to another."""

    def __init__(self, scenario, api):
        self.api = api
        workflows = list(workflows_in(scenario["workflow"]))
        self.executors = {executor["id"]: executor for workflow in workflows for executor in workflow["executors"]}
        self.edges = [edge for workflow in workflows for edge in workflow["edges"]]
        self.starts = {workflow["start"] for workflow in workflows}
        self.hosts = {
            inner["id"]: host["id"]
            for host in self.executors.values()
            for inner in host.get("workflow", {}).get("executors", ())
        }

    def keeps_a_journal(self, executor_id):
        executor = self.executors[executor_id]
        return "actions" in executor or ("request" in executor and self.api == "python")

    def accepts(self, executor_id, value):
        executor = self.executors[executor_id]
        if "workflow" in executor:
            return self.accepts(executor["workflow"]["start"], value)
        if "request" in executor:
            return self.api == "dotnet" or type_name(value) == executor["request"]
        return type_name(value) in executor["accepts"]

    def decisions(self, source, value, named):
        """One for each outgoing edge, up to the first that raises."""
        found = []
        for edge in self.edges:
            if source in listed(edge["from"]):
                try:
                    found.append(Decision(edge, *self._decide(edge, value, named)))
                except ArithmeticError:
                    return [*found, Decision(edge, "exception")]
        return found

    def _decide(self, edge, value, named):
        targets = targets_of(edge)
        takers = tuple(target for target in targets if self.accepts(target, value))
        selects_first = self.api == "dotnet" and edge["kind"] in ("multi_select", "switch")
        if named is not None and named not in targets and not selects_first:
            return ("target_mismatch",)
        if self.api == "python" and not takers:
            return ("type_mismatch",)
        if edge["kind"] == "fan_in":
            return "arrives", takers
        chosen = select(edge, value)
        if edge["kind"] == "direct" and not chosen:
            return ("condition_false",)
        if named is not None and named not in chosen:
            return ("target_mismatch",)
        if not chosen:
            return ("none_selected",)
        reached = tuple(target for target in chosen if target in takers and named in (None, target))
        return ("delivered", reached) if reached else ("type_mismatch",)
