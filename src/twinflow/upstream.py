"""Works beside upstream's own workflows: its front ends serve one of ours, and one of its workflows is a step of ours.

It needs the extra `agents`.
"""

from twinflow._python.hosted import UpstreamWorkflowExecutor
from twinflow._python.served import as_upstream

__all__ = ["UpstreamWorkflowExecutor", "as_upstream"]
