"""`twinflow view --listen`: runs the listener until it is stopped, and says what it is doing."""

import asyncio
import ipaddress
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import STDIO, BadInput
from twinflow.traces import TraceError
from twinflow.traces._live._receiver import Receiver
from twinflow.traces._live._saving import SavedFile
from twinflow.traces._words import counted


def listen_until_stopped(host: str, port: int, grpc_port: int, keep: int, save: str | None) -> None:
    if not (find_spec("aiohttp") and find_spec("grpc")):
        raise BadInput('--listen needs the `listen` extra. In twinflow\'s folder, run: pip install ".[listen]"')
    receiver = Receiver(keep, lambda text: echo(text, err=True, fg="yellow"))
    with _new_file(save) as receiver.file, suppress(KeyboardInterrupt):
        try:
            asyncio.run(_serve(receiver, host, port, grpc_port, save))
        except TraceError as error:
            raise BadInput(str(error)) from None
    saved = f", and saved {receiver.saved:,} to {save}" if receiver.saved else ""
    echo(f"Received {counted(receiver.window.received, 'span')}{saved}.")
    if save and receiver.saved < receiver.window.received:
        raise SystemExit(2)


async def _serve(receiver: Receiver, host: str, port: int, grpc_port: int, save: str | None) -> None:
    from twinflow.traces._live._server import serving

    stopped = asyncio.Event()
    with suppress(NotImplementedError):  # Windows has only Ctrl+C.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with serving(receiver, host, port, grpc_port) as addresses:
        if not ipaddress.ip_address(urlsplit(addresses.http).hostname or "").is_loopback:
            echo(f"Anyone who can reach {host} can read the traces, and send their own.", err=True, fg="yellow")
        # A browser will not open the address that stands for all.
        page = addresses.http.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        echo(f"Page            {page}/", bold=True)
        echo(f"OTLP over HTTP  {addresses.http}")
        echo(f"OTLP over gRPC  {addresses.grpc}")
        saving = f", and saving all to {save}" if save else ""
        echo(f"Keeping the latest {counted(receiver.window.keep, 'span')}{saving}. Press Ctrl+C to stop.")
        await stopped.wait()


@contextmanager
def _new_file(name: str | None) -> Iterator[SavedFile | None]:
    """It is removed again if nothing came, so that the same command can be tried once more."""
    if name is None:
        yield None
        return
    if name == STDIO:
        raise BadInput("--save needs a file.")
    path = Path(name)
    try:
        file = path.open("xb", buffering=0)
    except FileExistsError:
        raise BadInput(f"{name} exists. Give --save a new file, so that this one is kept.") from None
    except OSError as error:
        raise BadInput(f"{name}: cannot be written: {error.strerror}.") from None
    try:
        yield SavedFile(file)
    finally:
        is_empty = file.seek(0, 2) == 0
        file.close()
        if is_empty:
            path.unlink(missing_ok=True)
