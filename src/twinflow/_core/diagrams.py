"""A graph as Mermaid or DOT. Ids and labels stay text: nodes get names of our own, and labels are escaped."""

import re
from collections.abc import Iterator
from itertools import count

from attrs import frozen

from twinflow._core.graph import Graph


@frozen
class _Box:
    name: str
    label: str
    role: str
    """One of "start", "executor" and "join"."""
    inside: "_Drawing | None" = None


@frozen
class _Arrow:
    source: str
    target: str
    conditional: bool
    label: str | None


@frozen
class _Drawing:
    boxes: list[_Box]
    arrows: list[_Arrow]


def _lay_out(graph: Graph, numbers: Iterator[int], with_inputs: bool) -> _Drawing:
    names = {executor_id: f"n{next(numbers)}" for executor_id in graph.nodes}
    drawing = _Drawing([], [])
    for node in graph.nodes.values():
        inside = None if node.child is None else _lay_out(node.child, numbers, with_inputs)
        drawing.boxes.append(_Box(names[node.id], node.id, "start" if node.id == graph.start else "executor", inside))
        if with_inputs:
            drawing.boxes.append(_Box(f"n{next(numbers)}", f"internal:{node.id}", "executor"))
            drawing.arrows.append(_Arrow(drawing.boxes[-1].name, names[node.id], False, None))
    for edge in graph.edges:
        sources = [names[source] for source in edge.sources]
        if edge.kind == "fan_in":
            join = _Box(f"n{next(numbers)}", "fan-in", "join")
            drawing.boxes.append(join)
            drawing.arrows.extend(_Arrow(source, join.name, False, None) for source in sources)
            sources = [join.name]
        conditional = bool(edge.arms or edge.selector)
        label = edge.label or ("conditional" if conditional else None)
        drawing.arrows.extend(_Arrow(sources[0], names[target], conditional, label) for target in edge.targets)
    return drawing


def _caption(box: _Box) -> str:
    return f"{box.label} (Start)" if box.role == "start" else box.label


def to_mermaid(graph: Graph, with_inputs: bool = False) -> str:
    return "\n".join(["flowchart TD", *_mermaid_lines(_lay_out(graph, count(), with_inputs), "  ")])


def _mermaid_lines(drawing: _Drawing, indent: str) -> Iterator[str]:
    for box in drawing.boxes:
        text = _mermaid_text(box.label) + (" (Start)" if box.role == "start" else "")
        if box.inside is not None:
            yield f'{indent}subgraph {box.name}["{text}"]'
            yield from _mermaid_lines(box.inside, indent + "  ")
            yield f"{indent}end"
        else:
            yield f'{indent}{box.name}(("{text}"))' if box.role == "join" else f'{indent}{box.name}["{text}"]'
    for arrow in drawing.arrows:
        label = "" if arrow.label is None else f'|"{_mermaid_text(arrow.label)}"|'
        yield f"{indent}{arrow.source} {'-.->' if arrow.conditional else '-->'}{label} {arrow.target}"


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^\w .,/-]", lambda match: f"#{ord(match[0])};", text)


def to_dot(graph: Graph, with_inputs: bool = False) -> str:
    body = _dot_lines(_lay_out(graph, count(), with_inputs), "  ")
    return "\n".join(["digraph Workflow {", "  rankdir=TD;", "  node [shape=box];", *body, "}"])


def _dot_lines(drawing: _Drawing, indent: str) -> Iterator[str]:
    for box in drawing.boxes:
        look = {"start": ", style=bold", "join": ", shape=ellipse"}.get(box.role, "")
        declaration = f"{box.name} [label={_dot_text(_caption(box))}{look}];"
        if box.inside is None:
            yield indent + declaration
        else:
            yield f"{indent}subgraph cluster_{box.name} {{"
            yield f"{indent}  style=dashed; {declaration}"
            yield from _dot_lines(box.inside, indent + "  ")
            yield f"{indent}}}"
    for arrow in drawing.arrows:
        looks = ["style=dashed"] * arrow.conditional + ([f"label={_dot_text(arrow.label)}"] if arrow.label else [])
        yield f"{indent}{arrow.source} -> {arrow.target}{' [' + ', '.join(looks) + ']' if looks else ''};"


def _dot_text(text: str) -> str:
    # Graphviz reads character entities in any label, and backslashes as escapes of its own.
    escaped = text.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", escaped) + '"'
