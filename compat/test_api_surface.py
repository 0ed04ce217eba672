"""Each way in which the Python API's names and signatures differ from upstream's is in the manual."""

import re
from pathlib import Path
from types import SimpleNamespace

import twinflow
from compat.api_surface import differences, upstreams_names

PAGE = Path(__file__).parents[1] / "docs" / "departures.md"


def test_every_difference_is_among_the_departures():
    told = set()
    for code in re.findall(r"`([^`]+)`", PAGE.read_text("utf-8").partition("## Not mirrored")[2]):
        name, _, parameters = code.removesuffix(")").partition("(")
        told |= {f"{name}({each})" for each in parameters.split(", ")} if parameters else {name}
    assert [each for each in differences(upstreams_names(), twinflow) if each not in told] == []


def test_each_kind_of_difference_is_seen():
    class Theirs:
        def gone(self): ...
        def run(self, first, second, third=1, *, option=1): ...

    class Ours:
        def run(self, second, first, third): ...

    found = differences({"Thing": Theirs, "Other": Theirs}, SimpleNamespace(Thing=Ours))
    assert list(found) == ["Other", "Thing.gone", *(f"Thing.run({p})" for p in ("first", "second", "third", "option"))]
