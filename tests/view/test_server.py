"""Who may connect to a viewer. Every request goes to a viewer that the test has started, on loopback."""

import socket
import threading
from unittest import mock

import pytest

import abreast as ab

viser = pytest.importorskip("viser")
import msgspec  # noqa: E402
from websockets.exceptions import InvalidStatus  # noqa: E402
from websockets.sync.client import connect  # noqa: E402


@pytest.fixture(scope="module")
def tunnel():
    """Stands in for viser's client of the share service, so that nothing can go out."""
    with mock.patch("viser._viser.ViserTunnel", side_effect=RuntimeError("a share link was asked for")) as tunnel:
        yield tunnel


@pytest.fixture(scope="module")
def viewer(tunnel):
    with ab.Viewer(ab.load("hopper"), port=0) as viewer:
        yield viewer


def connected(viewer, address, origin):
    """`address` only fills the Host header. The socket is always the viewer's."""
    port = viewer.server.get_port()
    return connect(
        f"ws://{address.format(port)}",
        sock=socket.create_connection(("127.0.0.1", port)),
        origin=origin and origin.format(port),
        subprotocols=[f"viser-v{viser.__version__}"],
        max_size=None,
    )


@pytest.mark.parametrize(
    ("address", "origin"),
    [
        ("127.0.0.1:{}", "http://127.0.0.1:{}"),
        ("localhost:9000", "http://localhost:9000"),  # through a forwarded port
        ("127.0.0.1:{}", None),  # a program, not a page
    ],
)
def test_its_own_page_connects(viewer, address, origin):
    with connected(viewer, address, origin) as client:
        assert client.recv(60)


@pytest.mark.parametrize(
    ("address", "origin"),
    [
        ("127.0.0.1:{}", "https://site.invalid"),
        ("127.0.0.1:{}", "http://127.0.0.1:1"),
        ("127.0.0.1:{}", "null"),
        ("site.invalid:{}", "http://site.invalid:{}"),  # a name that was pointed at this machine
    ],
)
def test_another_page_is_refused(viewer, address, origin):
    with pytest.raises(InvalidStatus, match="403"):
        connected(viewer, address, origin)


def test_a_client_cannot_ask_for_a_share_link(viewer, tunnel):
    arrived = threading.Event()
    with mock.patch.object(viewer.server._thread_executor, "submit") as submit:
        viewer.server._websock_server.register_handler(viser._messages.ShareUrlRequest, lambda *_: arrived.set())
        with connected(viewer, "127.0.0.1:{}", "http://127.0.0.1:{}") as client:
            client.send(msgspec.msgpack.encode({"type": "ShareUrlRequest"}))
            assert arrived.wait(60)  # viser's own handler would have run before this one.
    assert not submit.called and not tunnel.called
