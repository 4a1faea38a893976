"""ROS bags. The tests write theirs with `rosbags` itself, and decode what abreast writes by the rules of CDR."""

import sqlite3
import struct

import numpy as np
import pytest

pytest.importorskip("rosbags")

from numpy.testing import assert_allclose
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

import abreast as ab

# These are the fields of MoveIt's messages that the tests fill in. A bag holds its own definitions.
MOVEIT = {
    "PlanningScene": "RobotState robot_state; LinkPadding[] link_padding; PlanningSceneWorld world; bool is_diff",
    "RobotState": "sensor_msgs/JointState joint_state; AttachedCollisionObject[] attached_collision_objects; bool is_diff",
    "LinkPadding": "string link_name; float64 padding",
    "PlanningSceneWorld": "CollisionObject[] collision_objects",
    "AttachedCollisionObject": "string link_name; CollisionObject object; string[] touch_links; float64 weight",
    "CollisionObject": "std_msgs/Header header; geometry_msgs/Pose pose; string id; shape_msgs/SolidPrimitive[] primitives;"
    "geometry_msgs/Pose[] primitive_poses; byte ADD=0; byte operation",
}
REMOVE, MOVE = 1, 3
SCENE, JOINTS = "moveit_msgs/msg/PlanningScene", "sensor_msgs/msg/JointState"
CLOUD, IMAGE, INFO = (f"sensor_msgs/msg/{name}" for name in ("PointCloud2", "Image", "CameraInfo"))
TF = "tf2_msgs/msg/TFMessage"
EPOCH = 1_700_000_000


def typestore(release):
    store = get_typestore(release)
    for name, fields in MOVEIT.items():
        store.register(get_types_from_msg(fields.replace(";", "\n"), f"moveit_msgs/msg/{name}"))
    return store


def message(store, kind, given):
    """Build a message from nested dicts. What is left out is zero or empty."""

    def value(node, details, item):
        if node == Nodetype.NAME:
            return message(store, details, item or {})
        if node == Nodetype.BASE:
            return ("" if details[0] == "string" else 0) if item is None else item
        (inner, inner_details), length = details
        if inner == Nodetype.BASE and inner_details[0] != "string":
            return np.array(np.zeros(length * (node == Nodetype.ARRAY)) if item is None else item, inner_details[0])
        return [value(inner, inner_details, each) for each in item or ()]

    return store.types[kind](*(value(*field, given.get(name.lower())) for name, field in store.fielddefs[kind][1]))


def record(path, rows, storage="MCAP"):
    """Write rows of seconds, topic, type and fields."""
    is_ros1 = path.suffix == ".bag"
    store = typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    plugin = rosbag2.StoragePlugin[storage]
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=8, storage_plugin=plugin) as writer:
        topics = {topic: kind for _, topic, kind, _ in rows}
        connections = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in topics.items()}
        for seconds, topic, kind, fields in rows:
            serialise = store.serialize_ros1 if is_ros1 else store.serialize_cdr
            writer.write(
                connections[topic], EPOCH * 10**9 + round(1e9 * seconds), serialise(message(store, kind, fields), kind)
            )
    return path


def header(frame, seconds=0.0):
    return {"frame_id": frame, "stamp": {"sec": EPOCH + int(seconds), "nanosec": round(1e9 * (seconds % 1))}}


def xyz(values):
    return dict(zip("xyzw", values, strict=False))


def box(name, position):
    shapes = {"primitives": [{"type": 1, "dimensions": [0.04, 0.05, 0.06]}], "primitive_poses": [{}]}
    return {"id": name, "pose": {"position": xyz(position)}} | shapes


def change(seconds, objects=(), attached=(), q=()):
    joints = {"name": [f"panda_joint{k + 1}" for k in range(len(q))], "position": q}
    state = {"is_diff": True, "joint_state": joints, "attached_collision_objects": attached}
    fields = {"is_diff": True, "world": {"collision_objects": objects}, "robot_state": state}
    return seconds, "/monitored_planning_scene", SCENE, fields


PICK, PLACE = [0.1, 0.3, 0, -2.0, 0, 2.2, 0.8], [0.9, 0.1, 0.2, -1.7, 0.3, 2.0, 0.1]
WHOLE = {
    "world": {"collision_objects": [box("part", [0.5, 0.1, 0.2]), box("wall", [1, 0, 0])]},
    "link_padding": [{"link_name": "panda_hand", "padding": 0.01}],
}
STORY = [
    change(0, [box("stale", [0, 0, 0])]),
    (1, "/monitored_planning_scene", SCENE, WHOLE),
    change(2, [{"id": "wall", "operation": MOVE, "pose": {"position": xyz([2, 0, 0])}}, box("post", [0, 1, 0])]),
    change(
        3,
        [{"id": "part", "operation": REMOVE}],
        [{"link_name": "panda_hand", "object": {"id": "part"}, "weight": 0.4}],
        PICK,
    ),
    change(4, [{"id": "post", "operation": REMOVE}], [{"object": {"id": "part", "operation": REMOVE}}], PLACE),
]


@pytest.mark.parametrize(("name", "storage"), [("a", "MCAP"), ("b", "SQLITE3"), ("c.bag", "MCAP")])
def test_a_scene_follows_its_recorded_changes(name, storage, tmp_path):
    pin = pytest.importorskip("pinocchio")
    from abreast.model.robots.catalogue import find_robot

    def hand(q):
        oracle = pin.buildModelFromUrdf(str(find_robot("panda").path))
        data = oracle.createData()
        pin.framesForwardKinematics(oracle, data, np.r_[q, 0, 0])
        return data.oMf[oracle.getFrameId("panda_hand")].homogeneous

    bag, model = ab.Bag(record(tmp_path / name, STORY, storage)), ab.load("panda")
    assert bag.topics == {"/monitored_planning_scene": SCENE} and bag.duration == pytest.approx(4)
    assert list(bag.scene(time=1)) == ["part", "wall"]
    moved = bag.scene(time=2.5)
    assert list(moved) == ["part", "wall", "post"] and moved["wall"].pose.position[0] == 2 and moved.margin == 0.01
    held = bag.scene(model, time=3)
    T_hand_part = np.linalg.inv(hand(PICK)) @ ab.Pose([0.5, 0.1, 0.2]).matrix()
    assert held.attached == {"part": "panda_hand"} and held.masses == pytest.approx({"part": 0.4})
    assert_allclose(held["part"].pose.matrix(), T_hand_part, atol=1e-9)
    last = bag.scene(model)
    assert sorted(last) == ["part", "wall"] and not last.attached and last.joint_positions["panda_joint1"] == 0.9
    assert_allclose(last["part"].pose.matrix(), hand(PLACE) @ T_hand_part, atol=1e-9)
    with pytest.raises(ab.AbreastError, match="no whole scene"):
        bag.scene(time=0.5)
    with pytest.raises(ab.AbreastError, match="Pass the robot's model"):
        bag.scene()


def test_a_bag_without_definitions_takes_them_from_packages(tmp_path):
    folder = record(tmp_path / "humble", STORY[1:3], "SQLITE3")
    database = sqlite3.connect(folder / "humble.db3")
    database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    database.close()
    with pytest.raises(ab.AbreastError, match="definitions="):
        ab.Bag(folder).scene()
    (tmp_path / "moveit_msgs/msg").mkdir(parents=True)
    for name, fields in MOVEIT.items():
        (tmp_path / f"moveit_msgs/msg/{name}.msg").write_text(fields.replace(";", "\r\n"))
    assert list(ab.Bag(folder / "humble.db3", [tmp_path / "moveit_msgs"]).scene()) == ["part", "wall", "post"]


def transform(seconds, topic, parent, child, position, turn):
    pose = {"translation": xyz(position), "rotation": xyz(Rotation.from_rotvec(turn).as_quat())}
    return (
        seconds,
        topic,
        TF,
        {"transforms": [{"header": header(parent, seconds), "child_frame_id": child, "transform": pose}]},
    )


@pytest.fixture
def sensors(tmp_path, rng):
    """A camera on a turning wrist, with a padded, big-endian cloud and a depth image in millimetres."""
    cloud = np.zeros((2, 4), [("rgb", ">u4"), ("z", ">f4"), ("x", ">f8"), ("y", ">f4")])
    points = rng.normal(size=(2, 3, 3))
    points[1, 1] = np.nan
    cloud["x"][:, :3], cloud["y"][:, :3], cloud["z"][:, :3] = np.moveaxis(points, -1, 0)
    fields = [
        {"name": name, "offset": at, "datatype": kind} for name, at, kind in (("z", 4, 7), ("x", 8, 8), ("y", 16, 7))
    ]
    grid = {"header": header("optical", 0.25), "height": 2, "width": 3}
    layout = {
        "fields": fields,
        "is_bigendian": True,
        "point_step": 20,
        "row_step": 80,
        "data": cloud.view("u1").ravel(),
    }
    depth = np.array([[1000, 0, 2000, 7], [1500, 1500, 500, 7]], "<u2")
    rows = [
        transform(0, "/tf_static", "wrist", "optical", [0.1, 0, 0], [0.3, 0, 0]),
        transform(0, "/tf_static", "/world", "base", [0, 0, 1], [0, 0, 0]),
        transform(0, "/tf", "world", "wrist", [0, 0, 2], [0, 0, 0]),
        (0.1, "/joint_states", JOINTS, {"name": ["a", "b"], "position": [1, 2]}),
        (0.3, "/points", CLOUD, grid | layout),
        (0.3, "/depth/image", IMAGE, grid | {"encoding": "16UC1", "step": 8, "data": depth.view("u1").ravel()}),
        (0.31, "/depth/camera_info", INFO, grid | {"k": [2, 0, 1, 0, 4, 0.5, 0, 0, 1]}),
        (0.5, "/joint_states", JOINTS, {"name": ["b", "finger"], "position": [3, 4]}),
        transform(1, "/tf", "world", "wrist", [0.4, 0, 2], [0, 0, 0.8]),
    ]
    return record(tmp_path / "sensors", rows), points.reshape(-1, 3)


def test_clouds_and_depth_images_are_placed_by_tf_at_their_stamps(sensors):
    def in_base(points):
        in_wrist = Rotation.from_rotvec([0.3, 0, 0]).apply(points) + np.array([0.1, 0, 0])
        return Rotation.from_rotvec([0, 0, 0.2]).apply(in_wrist) + np.array([0.1, 0, 1])

    folder, points = sensors
    bag = ab.Bag(folder / "metadata.yaml")
    assert_allclose(bag.cloud("base").in_world(), in_base(np.delete(points, 4, 0)), atol=1e-6)
    seen = [[-0.5, -0.125, 1], [1, -0.25, 2], [-0.75, 0.1875, 1.5], [0, 0.1875, 1.5], [0.25, 0.0625, 0.5]]
    assert_allclose(bag.depth_frame("base", time=0.3).cloud().in_world(), in_base(seen), atol=1e-6)
    assert bag.joint_positions() == {"a": 1, "b": 3, "finger": 4} and bag.joint_positions(time=0.2) == {"a": 1, "b": 2}


def test_mistakes_and_damaged_bags_are_explained(sensors, tmp_path):
    folder, _ = sensors
    bag = ab.Bag(folder)
    content = (folder / "sensors.mcap").read_bytes()
    for name, damaged in {"cut.mcap": content[: len(content) // 2], "empty.db3": b"", "text.bag": b"hello"}.items():
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(ab.AbreastError, match="cannot be read as a ROS bag"):
            ab.Bag(tmp_path / name)
    for call, words in [
        (lambda: bag.cloud("bass"), "Did you mean 'base'"),
        (lambda: bag.cloud("base", "/point"), "Did you mean '/points'"),
        (lambda: bag.cloud("base", time=0.1), "no message by that time"),
        (lambda: bag.joint_positions(time=1.7e9), "from a ROS time stamp"),
        (bag.scene, "0 topics"),
        (lambda: ab.Bag(tmp_path / "nothing"), "does not exist"),
        (lambda: ab.Bag(tmp_path), "cannot be read"),
    ]:
        with pytest.raises(ab.AbreastError, match=words):
            call()


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_moves_are_written_as_joint_trajectories(storage, tmp_path, rng):
    q, qd, qdd = rng.normal(size=(3, 4, 2))
    q[-1] = q[0]
    move = ab.Move(True, 0.5 * np.arange(4), q, qd, qdd, True, "", ("abc", "def"))
    ab.write_bag(tmp_path / "out", [move, move], "/arm/joint_trajectory", states="/joint_states", storage=storage)
    with AnyReader([tmp_path / "out"]) as reader:
        records = [(time, data) for each, time, data in reader.messages() if each.topic == "/arm/joint_trajectory"]
    assert [time for time, _ in records] == [0, 2 * 10**9]
    data = bytes(records[1][1])[4:]  # What follows the encapsulation is aligned from here.
    assert struct.unpack_from("<iII4xII4sI4sI", data) == (0, 0, 1, 2, 4, b"abc\0", 4, b"def\0", 4)
    for k in range(4):
        row = struct.unpack_from(
            "<I4x2dI4x2dI4x2dIiI" if k == 0 else "<I2dI4x2dI4x2dIiI", data, 44 + 80 * k - 4 * (k == 0)
        )
        assert row == (2, *q[k], 2, *qd[k], 2, *qdd[k], 0, k // 2, k % 2 * 500_000_000)
    assert ab.Bag(tmp_path / "out").joint_positions(time=2.5) == dict(zip(move.joint_names, q[1], strict=True))
    with pytest.raises(ab.AbreastError, match="exists already"):
        ab.write_bag(tmp_path / "out", move)
    elsewhere = ab.Move(True, move.t, q[:, ::-1] + [0, 2 * np.pi], qd, qdd, True, "", ("def", "abc"))
    with pytest.raises(ab.AbreastError, match="Move 1 starts with 'abc'"):
        ab.write_bag(tmp_path / "other", [move, elsewhere])
    with pytest.raises(ab.AbreastError, match="no trajectory to write"):
        ab.write_bag(tmp_path / "other", ab.Move.failed("Blocked.", ("abc",)))
