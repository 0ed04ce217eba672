"""Prints what each panel of dashboard.json would count in each trace file: python panels.py FILE...

It evaluates the part of TraceQL that the dashboard uses, and refuses the rest: tests for equality with a string,
joined by &&, and the child operator >.
"""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from twinflow.traces import Span, read_spans

TEST = re.compile(r'(?:name|span\.(?P<attribute>[\w.]+)) = "(?P<value>[^"\\]*)"')


def queries() -> dict[str, str]:
    dashboard = json.loads(Path(__file__).with_name("dashboard.json").read_bytes())
    return {panel["title"]: panel["targets"][0]["query"] for panel in dashboard["panels"]}


def select(selector: str, spans: Sequence[Span]) -> Sequence[Span]:
    for text in selector.removeprefix("{ ").removesuffix(" }").split(" && "):
        test = TEST.fullmatch(text)
        if test is None:
            raise ValueError(f'Cannot evaluate {text!r}. Only name = "..." and span.KEY = "..." are known.')
        attribute, value = test.groups()
        spans = [span for span in spans if (span.attributes.get(attribute) if attribute else span.name) == value]
    return spans


def count(query: str, spans: Sequence[Span]) -> int:
    first, *children = query.removesuffix(" | count_over_time()").split(" > ")
    found = select(first, spans)
    for selector in children:
        parents = {span.span_id for span in found}
        found = [span for span in select(selector, spans) if span.parent_id in parents]
    return len(found)


if __name__ == "__main__":
    traces = {Path(path).stem: read_spans(path) for path in sys.argv[1:]}
    print(" " * 18, *(f"{name:>9}" for name in traces))
    for title, query in queries().items():
        print(f"{title:18}", *(f"{count(query, spans):9}" for spans in traces.values()))
