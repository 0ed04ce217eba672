"""`twinflow view --listen`: runs the listener until it is stopped, and says what it is doing."""

import asyncio
import ipaddress
import signal
from contextlib import suppress
from urllib.parse import urlsplit

from twinflow.cli._collector import seldom_collecting
from twinflow.cli._terminal import counted, echo
from twinflow.cli._trace_options import STDIO, BadInput
from twinflow.traces import Listener, TraceError, listen


def listen_until_stopped(host: str, port: int, grpc_port: int, keep: int, save: str | None) -> None:
    if save == STDIO:
        raise BadInput("--save needs a file.")
    listener: Listener | None = None

    async def serve() -> None:
        nonlocal listener
        stopped = asyncio.Event()
        with suppress(NotImplementedError):  # Windows has only Ctrl+C.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        async with listen(host, port, grpc_port, keep=keep, save=save, warn=_warn) as listener:
            _announce(listener, host, keep, save)
            await stopped.wait()

    try:
        with seldom_collecting(), suppress(KeyboardInterrupt):
            asyncio.run(serve())
    except TraceError as error:
        raise BadInput(str(error)) from None
    if listener is None:
        return
    saved = f", and saved {listener.saved:,} to {save}" if listener.saved else ""
    echo(f"Received {counted(listener.received, 'span')}{saved}.")
    if save and listener.saved < listener.received:
        raise SystemExit(2)


def _announce(listener: Listener, host: str, keep: int, save: str | None) -> None:
    if not ipaddress.ip_address(urlsplit(listener.http).hostname or "").is_loopback:
        _warn(f"Anyone who can reach {host} can read the traces, and send their own.")
    # A browser will not open the address that stands for all.
    page = listener.http.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    echo(f"Page            {page}/", bold=True)
    echo(f"OTLP over HTTP  {listener.http}")
    echo(f"OTLP over gRPC  {listener.grpc}")
    saving = f", and saving all to {save}" if save else ""
    echo(f"Keeping the latest {counted(keep, 'span')}{saving}. Press Ctrl+C to stop.")


def _warn(text: str) -> None:
    echo(text, err=True, fg="yellow")
