"""Draws a workflow."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Literal

from twinflow._core.diagrams import to_dot, to_mermaid
from twinflow._python.workflow import Workflow

_FORMATS = ("svg", "png", "pdf", "dot")


class WorkflowViz:
    """Draws a workflow. Mermaid and DOT text need nothing else, and pictures need the `dot` program of Graphviz.

    Each method takes `include_internal_executors`, which adds the edges by which inputs and answers come in.
    """

    def __init__(self, workflow: Workflow) -> None:
        self._graph = workflow._graph

    def to_mermaid(self, include_internal_executors: bool = False) -> str:
        """The graph as a Mermaid flowchart."""
        return to_mermaid(self._graph, include_internal_executors)

    def to_digraph(self, include_internal_executors: bool = False) -> str:
        """The graph in Graphviz's DOT language."""
        return to_dot(self._graph, include_internal_executors)

    def export(
        self,
        format: Literal["svg", "png", "pdf", "dot"] = "svg",
        filename: str | Path | None = None,
        include_internal_executors: bool = False,
    ) -> str:
        """Write the graph to a file, and return its path.

        Args:
            format: `svg`, `png`, `pdf` or `dot`.
            filename: By default, a temporary file. A name with no suffix gets that of the format.
            include_internal_executors: Draw the edges by which inputs and answers come in.

        Raises:
            ImportError: The format is not `dot`, and Graphviz is not installed.
        """
        if format not in _FORMATS:
            raise ValueError(f"Cannot export as {format!r}. Choose one of: {', '.join(_FORMATS)}.")
        content = self.to_digraph(include_internal_executors).encode()
        if format != "dot":
            dot = shutil.which("dot")
            if dot is None:
                raise ImportError(f"Exporting as {format} needs Graphviz: install it, so that `dot` is on the PATH.")
            content = subprocess.run([dot, f"-T{format}"], input=content, stdout=subprocess.PIPE, check=True).stdout
        path = Path(tempfile.mkdtemp(), "workflow") if filename is None else Path(filename)
        path = path if path.suffix else path.with_suffix(f".{format}")
        path.write_bytes(content)
        return str(path)

    def save_svg(self, filename: str | Path, include_internal_executors: bool = False) -> str:
        """Write the graph as SVG, and return the file's path. Raises `ImportError` without Graphviz."""
        return self.export("svg", filename, include_internal_executors)

    def save_png(self, filename: str | Path, include_internal_executors: bool = False) -> str:
        """Write the graph as PNG, and return the file's path. Raises `ImportError` without Graphviz."""
        return self.export("png", filename, include_internal_executors)

    def save_pdf(self, filename: str | Path, include_internal_executors: bool = False) -> str:
        """Write the graph as PDF, and return the file's path. Raises `ImportError` without Graphviz."""
        return self.export("pdf", filename, include_internal_executors)
