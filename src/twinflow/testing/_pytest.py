"""The pytest plugin. Every pytest run in the environment imports it, so it loads the rest only when it is used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from twinflow.testing._capture import SpanCapture


@pytest.fixture
def workflow_spans() -> Iterator[SpanCapture]:
    """The spans of every twinflow workflow that the test builds or runs."""
    from twinflow.testing._capture import capture_spans

    with capture_spans() as capture:
        yield capture
