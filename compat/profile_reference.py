"""Writes docs/profile-reference.md from the profile data: python -m compat.profile_reference"""

from pathlib import Path

from twinflow.profiles import PROFILES, ByEdgeKind, Constant, Table

PAGE = Path(__file__).parents[1] / "docs" / "profile-reference.md"

INTRODUCTION = """\
# Profile reference

Every span, attribute and event of every profile. [Choosing a profile](profiles.md) says which one to use.
`python -m compat.profile_reference` writes this page from `twinflow.profiles`, so do not edit it.

A span whose parent is disabled or absent moves to the nearest ancestor that remains. A span that fails has ERROR
status and `error.type`, and its error event takes the place of its completed event. A run has the event
`twinflow.recovered` for each [retry, deadline and resumption](metrics-and-logs.md#retries-deadlines-and-resumed-work).
"""
OPERATIONS = {
    "build": "build",
    "session": "session",
    "run": "run from an input or a response to a halt",
    "handle": "message handled",
    "send": "message sent",
    "route": "message that an edge routes",
}
FACTS = {
    "workflow_id": "an id that is unique to the built workflow",
    "workflow_name": "the workflow's name",
    "workflow_label": "the workflow's name, or a generated one",
    "workflow_description": "the workflow's description",
    "definition": "the graph",
    "start_id": "the start executor's id",
    "session_id": "the session's id",
    "checkpoint_id": "the session's latest checkpoint",
    "outcome": "`completed`, `waiting`, `stalled`, `cancelled` or `failed`; on an executor span, only `cancelled`",
    "input_tokens": "the input tokens that agents' models reported in the run",
    "output_tokens": "the output tokens that agents' models reported in the run",
    "stalled_joins": "the target of each half-filled join, once for each source that it lacks",
    "stalled_sources": "those sources, in the same order",
    "executor_id": "the executor's id",
    "executor_type": "the executor's class",
    "superstep": "the superstep, from 1",
    "attempt": "the attempt, from 1, if it is a retry or the executor has a `Retry`",
    "sources": "the executors that sent the input",
    "input": "the message",
    "output": "the return value (.NET API), or what was sent and yielded (Python API)",
    "request_id": "the request that was asked or answered",
    "requests_asked": "every request that was asked",
    "request_wait": "the seconds between the request and this answer",
    "message_type": "the message's type",
    "message_kind": "whether the message answers a request",
    "content": "the message",
    "source_id": "the sender's id",
    "named_target": "the target that the sender named",
    "edge_kind": "the kind of edge",
    "edge_id": "the edge's id in `workflow.definition`",
    "endpoints": "an end of the edge",
    "verdict": "what the edge did",
    "targets": "who got the message, on an edge with several targets",
    "dropped_targets": "who was chosen but could not take it",
    "error_type": "the exception's class",
}
STYLES = {
    "plain": "",
    "bare_name": ", by its bare name",
    "qualified_name": ", with its module unless it is built in",
    "clr_name": ", by its CLR name",
    "json": ", as JSON",
    "dotnet_definition": ", in .NET's JSON",
    "python_definition": ", in Python's JSON",
}
GAPS = {
    "failure_marks": "ERROR status, `error.type` and error events when a handler or a predicate fails",
    "route_links": "links on edge spans",
    "join_route_links": "links from the edge span that releases a join to the messages that waited",
    "join_handle_links": "links on the executor spans after a join",
    "join_release_status": "both delivery attributes on the edge span that releases a join",
}


def code(value):
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows]) + "\n"


def mapping(values):
    keys_by_value = {}
    for key, value in values.items():
        keys_by_value.setdefault(value, []).append(key.replace("_", " "))
    return "; ".join(f"{code(value)} for {', '.join(keys)}" for value, keys in keys_by_value.items())


def attribute_row(attribute):
    match attribute.spelling:
        case Constant(value):
            says = code(value)
        case Table(values):
            says = f"{FACTS[attribute.fact]}: {mapping(values)}"
        case ByEdgeKind(templates, otherwise):
            says = f"{FACTS[attribute.fact]}: {mapping(templates)}" + (
                f"; else {FACTS[otherwise]}" if otherwise else ""
            )
        case style:
            says = FACTS[attribute.fact] + STYLES[style]
    present = "with sensitive data on" if attribute.sensitive else "always" if attribute.required else "if it applies"
    return code(attribute.key), present, says


def name_of(shape):
    return code(f"{shape.name} {{{shape.name_suffix}}}" if shape.name_suffix else shape.name)


def span_row(profile, operation):
    shape = profile.spans[operation]
    events = shape.events
    names = [events.started, events.validated, events.recovered, events.completed, events.error] if events else []
    listed = ", ".join(code(name) for name in names if name)
    return (
        name_of(shape),
        OPERATIONS[operation],
        shape.kind,
        name_of(profile.spans[shape.parent]) if shape.parent else "the caller's span",
        "its sends" if shape.links_to_sends else "",
        listed + ("; completed follows an error too" if events and events.completed_after_error else ""),
    )


def section(profile):
    """A derived profile shows only what differs from its base."""
    base = PROFILES.get(profile.base)
    yield f"## `{profile.name}`\n"
    summary = f"This is {profile.summary}."
    if base:
        yield f"{summary} It is `{base.name}`, but for what follows.\n"
    else:
        version = ", with twinflow's version" if profile.scope_has_version else ""
        nested = "a run span of its own" if profile.traces_nested_runs else "no session or run span of its own"
        yield f"{summary} The scope is `{profile.scope}`{version}. A nested workflow has {nested}.\n"
    rows = [span_row(profile, operation) for operation in profile.spans]
    if rows := [row for row in rows if not base or row not in [span_row(base, each) for each in base.spans]]:
        yield table(("span", "one for each", "kind", "parent", "links to", "events"), rows)
    for operation, shape in profile.spans.items():
        inherited = base.spans[operation].attributes if base else ()
        rows = [attribute_row(attribute) for attribute in shape.attributes if attribute not in inherited]
        rows += [(code(old.key), "never", "") for old in inherited if shape.attribute(old.key) is None]
        if rows:
            yield f"### {name_of(shape)} in `{profile.name}`\n"
            yield table(("attribute", "present", "says"), rows)
    omitted = [f"`{key}` on {name_of(profile.spans[span])}" for span, key in sorted(profile.omitted_attributes)]
    if additions := [*(GAPS[gap] for gap in sorted(profile.gaps)), *omitted]:
        yield f"### What `{profile.name}` adds to its release\n"
        yield "".join(f"- {addition}\n" for addition in [*additions, "the `twinflow.*` attributes"])


def page():
    return "\n".join([INTRODUCTION, *(part for profile in PROFILES.values() for part in section(profile))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
