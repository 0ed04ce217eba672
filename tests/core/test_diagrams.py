import pytest

import twinflow
from tests.twins import Flow


def drawings(workflow):
    if isinstance(workflow, twinflow.Workflow):
        viz = twinflow.WorkflowViz(workflow)
        return viz.to_mermaid(), viz.to_digraph()
    return workflow.ToMermaidString(), workflow.ToDotString()


def test_the_start_is_marked_conditions_are_dashed_and_a_join_is_a_node(api):
    mermaid, dot = drawings(Flow(api).edge("a", "b").edge("a", "c", bool).join("bc", "d").build())
    assert mermaid.splitlines() == [
        "flowchart TD",
        '  n0["a (Start)"]',
        '  n1["b"]',
        '  n2["c"]',
        '  n3["d"]',
        '  n4(("fan-in"))',
        "  n0 --> n1",
        '  n0 -.->|"conditional"| n2',
        "  n1 --> n4",
        "  n2 --> n4",
        "  n4 --> n3",
    ]
    assert '  n0 -> n2 [style=dashed, label="conditional"];' in dot.splitlines()
    assert '  n4 [label="fan-in", shape=ellipse];' in dot.splitlines()


def test_a_sub_workflow_is_drawn_inside_its_host(api):
    mermaid, dot = drawings(Flow(api).nest("sub", Flow(api).edge("a", "b").build()).edge("a", "sub").build())
    assert '  subgraph n1["sub"]\n    n2["a (Start)"]\n    n3["b"]\n    n2 --> n3\n  end' in mermaid
    assert "subgraph cluster_n1 {" in dot


def test_ids_stay_text(api):
    mermaid, dot = drawings(Flow(api).edge("a", 'x"]\nclick n0 <b>\\N&lt;').build())
    assert '  n1["x#34;#93;#10;click n0 #60;b#62;#92;N#38;lt#59;"]' in mermaid.splitlines()
    assert r'  n1 [label="x\"] click n0 <b>\\N&amp;lt;"];' in dot.splitlines()


def test_export_writes_dot_and_says_what_a_picture_needs(tmp_path, monkeypatch):
    viz = twinflow.WorkflowViz(Flow("python").edge("a", "b").build())
    assert viz.export("dot", tmp_path / "graph") == str(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text(encoding="utf-8") == viz.to_digraph()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ImportError, match="Graphviz"):
        viz.save_svg(tmp_path / "graph.svg")
