"""viser's server, closed to other web sites and to the public share link.

A browser lets any page open a WebSocket to any address, this machine's included. Only the server can refuse it.
"""

import contextlib
import http
import io
import ipaddress
import socket
import threading
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from abreast.errors import AbreastError, import_extra, whole_number

_starting = threading.Lock()


def start_server(host: str, port: int) -> Any:
    viser, port = import_extra("viser", "view"), whole_number("port", port, 0, 65535)
    try:
        # viser would wait for ever on an address that it cannot have.
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host or "?", 0))
            private = ipaddress.ip_address(probe.getsockname()[0]).is_loopback
    except (OSError, TypeError) as error:
        raise AbreastError(
            f"The viewer cannot listen on {host!r} ({error}). Give an address of this machine."
        ) from None
    sockets = import_extra("websockets.asyncio.server", "view")
    serve, guarded, ready = sockets.serve, threading.Event(), threading.Event()

    def guarded_serve(*arguments: Any, process_request: Any, **options: Any) -> Any:
        def checked(connection: Any, request: Any) -> Any:
            if not ready.is_set():
                return connection.respond(http.HTTPStatus.SERVICE_UNAVAILABLE, "The viewer is starting.\n")
            if reason := _refusal(request.headers, host, private):
                return connection.respond(http.HTTPStatus.FORBIDDEN, reason + "\n")
            return process_request(connection, request)

        guarded.set()
        return serve(*arguments, process_request=checked, **options)

    # viser has no hook for requests, so its one call of `serve` is wrapped. Its banner would repeat the address.
    with _starting, mock.patch.object(sockets, "serve", guarded_serve), contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host, port, verbose=False)
        if not guarded.is_set():
            server.stop()
            raise AbreastError(f"viser {viser.__version__} cannot be closed to other web sites. Install viser 1.1.")
    # Hiding the share button is not enough, since any client may send its message.
    server._websock_server.unregister_handler(viser._messages.ShareUrlRequest)
    ready.set()
    return server


def _refusal(headers: Any, host: str, private: bool) -> str | None:
    """Why a request may not come in. Only browsers send an origin, and no page can change it."""
    address = "".join(headers.get_all("Host")).lower()
    if any(origin.lower() not in (f"http://{address}", f"https://{address}") for origin in headers.get_all("Origin")):
        return "Only the viewer's own page may connect."
    # A site can point its own name at 127.0.0.1, which would make its pages the same origin.
    if private and not _is_local_name(address, host):
        return "Open the viewer as localhost or by its IP address."
    return None


def _is_local_name(address: str, host: str) -> bool:
    with contextlib.suppress(ValueError):
        name = urlsplit(f"//{address}").hostname or ""
        return name in ("localhost", host.lower()) or bool(ipaddress.ip_address(name))
    return False
