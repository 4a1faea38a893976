"""This module starts viser's server, closed to other web sites and to viser's public share links.

A browser lets any page open a WebSocket to any address, including this machine's. Only the server can refuse it.
"""

import contextlib
import http
import io
import ipaddress
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING
from unittest import mock
from urllib.parse import urlsplit

from abreast.errors import AbreastError, import_extra, whole_number

if TYPE_CHECKING:
    from viser import ViserServer
    from websockets.asyncio.server import ServerConnection
    from websockets.datastructures import Headers
    from websockets.http11 import Request

_patch_lock = threading.Lock()  # Starting a server patches a module, so servers start one at a time.


def start_server(host: str, port: int) -> "ViserServer":
    """Start a server on `host`, at the first free port from `port`."""
    viser = import_extra("viser", "view")
    websocket_server = import_extra("websockets.asyncio.server", "view")
    port = whole_number("port", port, 0, 65535)
    is_loopback = _bindable_address(host).is_loopback
    original_serve = websocket_server.serve
    guard_installed = threading.Event()
    ready = threading.Event()

    def guarded_serve(*arguments: object, process_request: Callable[..., object], **options: object) -> object:
        def check_request(connection: "ServerConnection", request: "Request") -> object:
            if not ready.is_set():
                return connection.respond(http.HTTPStatus.SERVICE_UNAVAILABLE, "The viewer is starting.\n")
            if reason := _reason_to_refuse(request.headers, host, is_loopback):
                return connection.respond(http.HTTPStatus.FORBIDDEN, reason + "\n")
            return process_request(connection, request)

        guard_installed.set()
        return original_serve(*arguments, process_request=check_request, **options)

    # viser has no hook for requests, so its one call of `serve` is wrapped. Its banner would repeat the address.
    with _patch_lock, mock.patch.object(websocket_server, "serve", guarded_serve):
        with contextlib.redirect_stdout(io.StringIO()):
            server = viser.ViserServer(host, port, verbose=False)
            if not guard_installed.is_set():
                server.stop()
                raise AbreastError(f"viser {viser.__version__} cannot be closed to other web sites. Install viser 1.1.")
    # Hiding the share button is not enough, since any client may send the button's message.
    server._websock_server.unregister_handler(viser._messages.ShareUrlRequest)
    ready.set()
    return server


def page_url(host: str, port: int) -> str:
    """Return the URL at which a browser on this machine finds a server that listens on `host`."""
    if host in ("0.0.0.0", "::"):
        return f"http://localhost:{port}"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _bindable_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Return the IP address of `host`, after checking that it can be bound. viser would otherwise retry for ever."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host or "?", 0))  # An empty host would mean every interface, so it is made to fail.
            return ipaddress.ip_address(probe.getsockname()[0])
    except (OSError, TypeError) as error:
        message = f"The viewer cannot listen on {host!r} ({error}). Give an address of this machine."
        raise AbreastError(message) from None


def _reason_to_refuse(headers: "Headers", host: str, is_loopback: bool) -> str | None:
    """Return why a request is refused, or None if it may come in."""
    address = "".join(headers.get_all("Host")).lower()
    # Only browsers send an Origin header, and no page can change it.
    if any(origin.lower() not in (f"http://{address}", f"https://{address}") for origin in headers.get_all("Origin")):
        return "Only the viewer's own page may connect."
    # By DNS rebinding, a site can point its name at 127.0.0.1, which would give its pages the viewer's origin.
    if is_loopback and not _is_local_name(address, host):
        return "Open the viewer as localhost or by its IP address."
    return None


def _is_local_name(address: str, host: str) -> bool:
    """Return whether a Host header holds "localhost", the name that the server was given, or an IP address."""
    try:
        name = urlsplit(f"//{address}").hostname or ""
        if name not in ("localhost", host.lower()):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
