"""`twinflow view --listen`: receives OTLP, and serves the page over what has come. Only `_server` needs the extra."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec

from attrs import frozen

from twinflow.traces._errors import TraceError
from twinflow.traces._live._receiver import Receiver
from twinflow.traces._live._saving import new_file

__all__ = ["Listener", "listen"]


@frozen
class Listener:
    """What `listen` gives. Its counts can still be read after it has stopped.

    Attributes:
        http: The address of the page, and of OTLP over HTTP, such as `http://127.0.0.1:4318`.
        grpc: The address of OTLP over gRPC.
    """

    http: str
    grpc: str
    _receiver: Receiver

    @property
    def received(self) -> int:
        """How many spans have come."""
        return self._receiver.window.received

    @property
    def saved(self) -> int:
        """How many of them are in the file. It is fewer if the disk filled up."""
        return self._receiver.saved


@asynccontextmanager
async def listen(
    host: str = "127.0.0.1",
    port: int = 4318,
    grpc_port: int = 4317,
    *,
    keep: int = 200_000,
    save: str | os.PathLike[str] | None = None,
    warn: Callable[[str], None] = lambda text: None,
) -> AsyncIterator[Listener]:
    """Receive OTLP and serve the live page until the `async with` block ends, as `twinflow view --listen` does.

    Args:
        host: The address to listen on. Anyone who can reach it can read the traces.
        port: For the page, and OTLP over HTTP. 0 is any free port.
        grpc_port: For OTLP over gRPC. 0 is any free port.
        keep: How many of the latest spans the page shows.
        save: A new file for all the spans that come. It is removed again if none do.
        warn: Called once with each thing that goes wrong, such as a refused request. The page shows the same.

    Raises:
        TraceError: The `listen` extra is not installed, a port cannot be had, or `save` exists or cannot be written.
    """
    if not (find_spec("aiohttp") and find_spec("grpc")):
        raise TraceError('Listening needs the `listen` extra. In twinflow\'s folder, run: pip install ".[listen]"')
    from twinflow.traces._live._server import serving

    receiver = Receiver(keep, warn)
    with new_file(save) as receiver.file:
        async with serving(receiver, host, port, grpc_port) as addresses:
            yield Listener(addresses.http, addresses.grpc, receiver)
