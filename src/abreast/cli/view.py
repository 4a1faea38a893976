"""abreast view"""

from typing import Literal

from abreast.cli.flags import run_command
from abreast.cli.robot import DEFAULT_LOADING, LoadingFlags
from abreast.view.viewer import Viewer


def view(
    robot: str,
    /,
    shapes: Literal["visual", "collision"] = "visual",
    host: str = "127.0.0.1",
    port: int = 8080,
    loading: LoadingFlags = DEFAULT_LOADING,
) -> None:
    """Look at a robot in a browser, with a slider for each joint.

    Args:
        robot: A name, or a URDF, xacro or MJCF file.
        shapes: Which to show at first.
        host: The address to listen on. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first to try.
    """
    serve(Viewer(loading.load(robot), shapes=shapes, host=host, port=port))


def serve(viewer: Viewer) -> None:
    with viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C stops.", flush=True)
        viewer.wait()


def main(arguments: list[str]) -> None:
    run_command(view, "view", arguments)
