"""`abreast view` shows a robot in a browser."""

from typing import Literal

from abreast.cli.flags import run_command
from abreast.cli.loading import DEFAULT_LOAD_FLAGS, UnprefixedLoadFlags
from abreast.view.viewer import Viewer


def view_command(
    robot: str,
    /,
    shapes: Literal["visual", "collision"] = "visual",
    host: str = "127.0.0.1",
    port: int = 8080,
    loading: UnprefixedLoadFlags = DEFAULT_LOAD_FLAGS,
) -> None:
    """Look at a robot in a browser, with a slider for each joint.

    Args:
        robot: A robot's name, or a URDF, xacro, MJCF or USD file.
        shapes: Which shapes to show at first.
        host: The address to listen on. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first port to try.
    """
    serve(Viewer(loading.load(robot), shapes=shapes, host=host, port=port))


def serve(viewer: Viewer) -> None:
    """Print the viewer's address, and keep it open until Ctrl-C."""
    with viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C stops.", flush=True)
        viewer.wait()


def main(arguments: list[str]) -> None:
    run_command(view_command, "view", arguments)
