import pytest

INERTIAL = (
    '<inertial><mass value="1"/><inertia ixx="0.01" iyy="0.02" izz="0.025" ixy="0.001" ixz="0" iyz="0"/></inertial>'
)
LIMIT = '<limit lower="-1" upper="2" effort="5" velocity="3"/>'


class Urdfs:
    """Writes small URDFs. In their text, INERTIAL and LIMIT stand for sound elements."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, body, name="robot.urdf"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f'<robot name="test">\n{body}\n</robot>'.replace("INERTIAL", INERTIAL).replace("LIMIT", LIMIT), "utf-8"
        )
        return path

    def arm(self, joint="LIMIT", link="INERTIAL", kind="revolute", more="", name="robot.urdf"):
        """A base, and on line 3 a link "arm" that the joint "j" on line 4 moves."""
        return self.write(
            f'<link name="base">INERTIAL</link>\n<link name="arm">{link}</link>\n'
            f'<joint name="j" type="{kind}"><parent link="base"/><child link="arm"/>{joint}</joint>\n{more}',
            name,
        )


@pytest.fixture
def urdfs(tmp_path):
    return Urdfs(tmp_path)
