"""The listener's two ports: OTLP over gRPC on one, and OTLP over HTTP with the page on the other."""

import asyncio
import errno
import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

import grpc
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from twinflow.traces._errors import TraceError
from twinflow.traces._live._catalogue import Catalogue
from twinflow.traces._live._receiver import MAX_REQUEST, Receiver
from twinflow.traces._view import as_json, page
from twinflow.traces._view._layout import Json

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_GRPC_SERVICE = "opentelemetry.proto.collector.{}.v1.{}Service"
_PRIVATE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Addresses(NamedTuple):
    http: str
    grpc: str


@asynccontextmanager
async def serving(receiver: Receiver, host: str, http_port: int, grpc_port: int) -> AsyncIterator[Addresses]:
    """Listens until the block ends. Port 0 is any free one. Raises `TraceError` if a port cannot be had."""
    async with AsyncExitStack() as stack:
        http_socket = stack.enter_context(_bound(host, http_port, "--port"))
        # gRPC does not say why it cannot bind, so its port is tried here first.
        with _bound(host, grpc_port, "--grpc-port") as trial:
            ip = trial.getsockname()[0]
        name = f"[{ip}]" if ":" in ip else ip
        grpc_server = _grpc_server(receiver)
        try:
            grpc_port = grpc_server.add_insecure_port(f"{name}:{grpc_port}")
        except RuntimeError:
            raise TraceError(f"Cannot listen on port {grpc_port} of {host}. Choose another with --grpc-port.") from None
        addresses = Addresses(f"http://{name}:{http_socket.getsockname()[1]}", f"http://{name}:{grpc_port}")
        await grpc_server.start()
        stack.push_async_callback(grpc_server.stop, 1)

        reader = ThreadPoolExecutor(1, "twinflow-view")
        stack.callback(reader.shutdown, wait=False, cancel_futures=True)
        application = _Site(receiver, reader, host, addresses).application()
        runner = web.AppRunner(application, shutdown_timeout=1, logger=_plain_logger(receiver, addresses))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, http_socket).start()
        yield addresses


def _bound(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise TraceError(
                f"Port {port} of {host} is in use, perhaps by a collector, Jaeger, Aspire or another listener. "
                f"Stop that, or choose another port with {option}."
            ) from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise TraceError(f"Cannot listen on port {port} of {host}: {cause}.") from None


def _plain_logger(receiver: Receiver, addresses: Addresses) -> logging.Logger:
    """aiohttp logs a stack trace for a client that speaks another protocol, which is the commonest mistake of all."""

    def is_our_fault(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError):
            receiver.warn(f"Refused a request that is not plain HTTP. If it was gRPC, send it to {addresses.grpc}.")
        return not isinstance(error, HttpProcessingError | web.RequestPayloadError)

    logger = logging.Logger(__name__)
    logger.addFilter(is_our_fault)
    return logger


def _grpc_server(receiver: Receiver) -> grpc.aio.Server:
    async def export(body: bytes, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
        try:
            receiver.receive(body, is_json=False)
        except TraceError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return b""

    async def discard(body: bytes, context: object) -> bytes:
        """A service that exports all three signals here would otherwise log an error for each batch."""
        return b""

    methods: dict[str, Any] = {"Trace": export, "Metrics": discard, "Logs": discard}
    handlers = [
        grpc.method_handlers_generic_handler(
            _GRPC_SERVICE.format(signal.lower(), signal), {"Export": grpc.unary_unary_rpc_method_handler(method)}
        )
        for signal, method in methods.items()
    ]
    # By default gRPC shares a port with whoever has it, and each would get a part of the spans.
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST)]
    return grpc.aio.server(handlers=handlers, options=options)


class _Site:
    def __init__(self, receiver: Receiver, reader: ThreadPoolExecutor, host: str, addresses: Addresses) -> None:
        self._receiver, self._reader, self._addresses = receiver, reader, addresses
        self._catalogue = Catalogue(receiver.window)
        self._own_names = {"localhost", host.lower()}
        self._instance = secrets.token_hex(4)
        """So that a page which stayed open does not take a new listener's data for the old."""

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_REQUEST, middlewares=[self._guard])
        application.router.add_post("/v1/{signal:traces|metrics|logs}", self._export)
        application.router.add_post("/{elsewhere:.*}", self._misdirected)
        application.router.add_get("/", self._page)
        application.router.add_get("/overview", _answer(self._overview, "unless", self._reader))
        application.router.add_get("/session", _answer(self._catalogue.archive, "key", None))
        application.router.add_get("/search", _answer(self._catalogue.search, "q", None))
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A browser names the page behind each post, and behind each read from another site. Exporters name none."""
        is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if "Origin" in request.headers or (is_foreign and request.path != "/"):
            raise web.HTTPForbidden(text="Another site's page may not use this listener.")
        # Another site can point a name of its own at this machine, and would then count as the page's own origin.
        if request.method != "POST" and not self._is_own(request.host):
            raise web.HTTPForbidden(text="Open this page by its IP address, or as localhost.")
        response = await handler(request)
        response.headers.update(_PRIVATE)
        return response

    def _is_own(self, authority: str) -> bool:
        name = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
        try:
            return name.lower() in self._own_names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    async def _export(self, request: web.Request) -> web.Response:
        if request.content_type not in (_PROTOBUF, _JSON):
            raise web.HTTPUnsupportedMediaType(text=self._refused(f"OTLP is {_PROTOBUF} or {_JSON}."))
        try:
            if (request.content_length or 0) > MAX_REQUEST:
                raise web.HTTPRequestEntityTooLarge(MAX_REQUEST, request.content_length or 0)
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            text = self._refused(f"it is past the limit of {MAX_REQUEST >> 20} MiB. Export smaller batches.")
            return web.Response(status=413, text=text)
        except (web.RequestPayloadError, ConnectionError):
            raise web.HTTPBadRequest(text=self._refused("its body is cut short, or cannot be unpacked.")) from None
        is_json = request.content_type == _JSON
        try:
            if request.match_info["signal"] == "traces":
                self._receiver.receive(body, is_json=is_json)
        except TraceError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.Response(body=b"{}" if is_json else b"", content_type=request.content_type)

    async def _misdirected(self, request: web.Request) -> web.Response:
        raise web.HTTPNotFound(text=self._refused("spans go to /v1/traces. End the exporter's endpoint with that."))

    def _refused(self, cause: str) -> str:
        self._receiver.warn(text := f"Refused a request: {cause}")
        return text

    async def _page(self, request: web.Request) -> web.Response:
        return web.Response(text=page(None, None), content_type="text/html")

    def _overview(self, unless: str) -> Json | None:
        catalogue, window = self._catalogue, self._receiver.window
        catalogue.refresh()
        notices = [text for text in (*self._receiver.notices, catalogue.trouble) if text]
        version = f"{self._instance}-{catalogue.changes}-{hash(tuple(notices))}"
        if version == unless:
            return None
        endpoints = [("OTLP over HTTP", self._addresses.http), ("OTLP over gRPC", self._addresses.grpc)]
        about = {"title": "Listening", "spans": window.received - window.dropped, "dropped": window.dropped}
        about["unread"] = catalogue.unread
        return about | {"version": version, "notices": notices, "endpoints": endpoints} | catalogue.overview()


def _answer(find: Callable[[str], object], parameter: str, thread: ThreadPoolExecutor | None) -> Handler:
    """Reading is slow beside receiving, so it is done in another thread."""

    def found(argument: str) -> str | None:
        return None if (data := find(argument)) is None else as_json(data)

    async def answer(request: web.Request) -> web.Response:
        text = await asyncio.get_running_loop().run_in_executor(thread, found, request.query.get(parameter, ""))
        return web.Response(status=204) if text is None else web.Response(text=text, content_type=_JSON)

    return answer
