"""`ab.Bag`: what a ROS recording says of a robot's surroundings."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from abreast.arrays import finite_number
from abreast.errors import AbreastError, import_extra, unknown_name
from abreast.model.io.load import PathLike
from abreast.model.io.text import read_text
from abreast.model.model import Model, require_model
from abreast.plan.cell.depth_frame import DepthFrame
from abreast.plan.moveit.messages import SCENE
from abreast.plan.moveit.ros_yaml import convert_field
from abreast.plan.obstacles import PointCloud
from abreast.plan.ros.scene_changes import RecordedScene
from abreast.plan.ros.sensor_messages import TransformTree, cloud_points, depth_in_metres, intrinsics_of, stamp_of
from abreast.plan.scene import Scene

_SCENE = "moveit_msgs/msg/PlanningScene"
_MONITORED_SCENE = "monitored_planning_scene"  # MoveIt publishes the result of all changes there.
_TIME_PAST_END = 1.0  # in seconds. The last state is taken to last this long.


class Bag:
    """A recording of ROS 2 (a folder, or a .mcap or .db3 file) or of ROS 1 (a .bag file). It needs the `ros` extra.

    Each method reads the latest state at `time`, in seconds from the recording's start, or else at its end. A `topic`
    can be left out if it is the only one of its type.

    Args:
        definitions: folders of ROS packages, each with its .msg files in `msg/`. SQLite bags from Humble and earlier
            do not hold the definitions of their messages, so a scene in one needs moveit_msgs and what that uses.

    Attributes:
        topics: the type of each topic, by name.
        duration: in seconds.
    """

    def __init__(self, path: PathLike, definitions: Sequence[PathLike] = ()) -> None:
        self.path = Path(path).expanduser()
        if self.path.name == "metadata.yaml":
            self.path = self.path.parent
        if not self.path.exists():
            raise AbreastError(f"{self.path} does not exist.")
        if not isinstance(definitions, (list, tuple)):
            raise AbreastError(f"definitions= takes a list of packages' folders, not {definitions!r}.")
        self._typestore = _typestore([Path(folder).expanduser() for folder in definitions])
        with self._open() as reader:
            self.topics: dict[str, str] = {each.topic: each.msgtype for each in reader.connections}
            self.duration: float = max(reader.duration, 0) / 1e9

    def __repr__(self) -> str:
        return f"Bag({str(self.path)!r}, {self.duration:.3g} s, topics={list(self.topics)})"

    def scene(self, model: Model | None = None, topic: str | None = None, time: float | None = None) -> Scene:
        """Returns MoveIt's planning scene, as `read_scene` does: the last whole one, with every later change applied.

        Args:
            model: the robot. It is needed for poses in its links' frames, and to attach or detach an object.
        """
        model = None if model is None else require_model("Bag.scene", model)
        monitored = [name for name, kind in self.topics.items() if kind == _SCENE and name.endswith(_MONITORED_SCENE)]
        topic = self._topic(topic or (monitored[0] if len(monitored) == 1 else None), _SCENE)
        with self._open() as reader:
            messages: list[Any] = []
            for connection, _, data in self._records(reader, topic, time):
                message = self._decoded(reader, connection, data)
                messages = [*messages, message] if message.is_diff else [message]
            if not messages or messages[0].is_diff:
                raise AbreastError(
                    f"{topic} has no whole scene by that time, and its changes alone would miss obstacles. "
                    "Start recording before move_group starts, or publish the whole scene once."
                )
            recorded = RecordedScene(model)
            recorded.apply(convert_field(_plain(messages[0]), SCENE))
            for message in messages[1:]:
                recorded.apply_changes(convert_field(_plain(message), SCENE))
            return recorded.scene()

    def joint_positions(self, topic: str | None = None, time: float | None = None) -> dict[str, float]:
        """Returns each joint's latest position, by name. The arm and the gripper may be in separate messages."""
        topic = self._topic(topic, "sensor_msgs/msg/JointState")
        positions: dict[str, float] = {}
        with self._open() as reader:
            for connection, _, data in self._records(reader, topic, time):
                message = self._decoded(reader, connection, data)
                if len(message.position) not in (0, len(message.name)):
                    raise AbreastError(f"{topic} has {len(message.name)} names, but {len(message.position)} positions.")
                positions.update(zip(message.name, message.position.tolist(), strict=False))
            if not positions:
                raise AbreastError(f"{topic} has no positions by that time.")
        return positions

    def cloud(
        self, frame: str, topic: str | None = None, time: float | None = None, radius: float = 0.005
    ) -> PointCloud:
        """Returns a PointCloud2 as an obstacle, whose pose is the sensor's.

        Args:
            frame: the frame of tf to give it in. For planning, that is the robot's root link.
        """
        topic = self._topic(topic, "sensor_msgs/msg/PointCloud2")
        transforms = self._transforms
        with self._open() as reader:
            message = self._latest(reader, topic, time)
            pose = transforms.pose(message.header.frame_id, str(frame), stamp_of(message.header))
            return PointCloud(cloud_points(message), radius, pose, topic)

    def depth_frame(
        self, frame: str, topic: str | None = None, time: float | None = None, info: str | None = None
    ) -> DepthFrame:
        """Returns a rectified depth image, with its camera's intrinsics and its pose in that frame of tf.

        Args:
            info: the topic of its CameraInfo. By default it is `camera_info` beside the image's topic.
        """
        topic = self._topic(topic, "sensor_msgs/msg/Image")
        beside = f"{topic.rpartition('/')[0]}/camera_info"
        info = self._topic(info or (beside if beside in self.topics else None), "sensor_msgs/msg/CameraInfo")
        transforms = self._transforms
        with self._open() as reader:
            image = self._latest(reader, topic, time)
            pose = transforms.pose(image.header.frame_id, str(frame), stamp_of(image.header))
            depth = depth_in_metres(image)
            # The image may have been recorded just before its CameraInfo.
            has_earlier = next(self._records(reader, info, time), None) is not None
            return DepthFrame(
                depth, intrinsics_of(self._latest(reader, info, time if has_earlier else None), image), pose
            )

    @functools.cached_property
    def _transforms(self) -> TransformTree:
        with self._open() as reader:
            static: list[Any] = []
            moving: list[Any] = []
            for topic, kind in self.topics.items():
                if kind in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"):
                    messages = static if topic.endswith("tf_static") else moving
                    messages += [
                        self._decoded(reader, each, data) for each, _, data in self._records(reader, topic, None)
                    ]
            return TransformTree(static, moving)

    def _topic(self, topic: str | None, kind: str) -> str:
        """Returns the name of the topic that is meant, which must have that type."""
        candidates = [name for name, other in self.topics.items() if other == kind]
        if topic is None and len(candidates) == 1:
            return candidates[0]
        if topic is None:
            choice = f"Name one of {candidates} as its topic." if candidates else f"It has {list(self.topics)}."
            raise AbreastError(f"{self.path} has {len(candidates)} topics of {kind}. {choice}")
        for name in candidates:
            if name.lstrip("/") == str(topic).lstrip("/"):
                return name
        raise AbreastError(f"{self.path}: {unknown_name(f'topic of {kind}', topic, candidates)}")

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        """Yields the reader. An error in the block gets the bag's name."""
        highlevel = import_extra("rosbags.highlevel", "ros")
        try:
            with highlevel.AnyReader([self.path], default_typestore=self._typestore) as reader:
                yield reader
        except AbreastError as error:
            raise AbreastError(f"{self.path}: {error}") from None
        except Exception as error:  # A damaged bag raises the errors of SQLite, of two decompressors, and of struct.
            raise AbreastError(
                f"{self.path} cannot be read as a ROS bag: {str(error) or type(error).__name__} "
                "If its recording was cut short, repair it with `ros2 bag reindex` or `mcap recover`."
            ) from error

    def _records(self, reader: Any, topic: str, time: float | None) -> Iterator[tuple[Any, int, bytes]]:
        if time is not None and finite_number("time", time, 0) > self.duration + _TIME_PAST_END:
            raise AbreastError(
                f"time={time} is after the end of the recording, which lasts {self.duration:.4g} s. It counts from the "
                f"recording's start, so subtract {reader.start_time / 1e9:.3f} from a ROS time stamp."
            )
        stop = None if time is None else reader.start_time + round(1e9 * time) + 1
        return reader.messages([each for each in reader.connections if each.topic == topic], stop=stop)

    def _latest(self, reader: Any, topic: str, time: float | None) -> Any:
        for connection, _, data in collections.deque(self._records(reader, topic, time), maxlen=1):
            return self._decoded(reader, connection, data)
        raise AbreastError(f"{topic} has no message by that time.")

    def _decoded(self, reader: Any, connection: Any, data: bytes) -> Any:
        if connection.msgtype not in reader.typestore.types:
            raise AbreastError(
                f"it does not hold the definition of {connection.msgtype}. Pass the folders of moveit_msgs, "
                "octomap_msgs and object_recognition_msgs, from your ROS installation's share/, as definitions=."
            )
        return reader.deserialize(data, connection.msgtype)


def _typestore(packages: Sequence[Path]) -> Any:
    """Returns the types for a bag that holds none: those of Humble, the last release to write such bags, and more."""
    typesys = import_extra("rosbags.typesys", "ros")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    for package in packages:
        files = sorted(package.glob("msg/*.msg"))
        if not files:
            raise AbreastError(f"{package} is not the folder of a package of messages, since it has no msg/*.msg.")
        types: dict[str, Any] = {}
        for file in files:
            text = "\n".join(read_text(file).splitlines())  # The parser takes no other line ends.
            try:
                types |= typesys.get_types_from_msg(text, f"{package.resolve().name}/msg/{file.stem}")
            except typesys.TypesysError as error:
                raise AbreastError(f"{file} is not a message's definition: {error}") from None
        store.register({name: fields for name, fields in types.items() if name not in store.types})
    return store


def _plain(value: Any) -> Any:
    """Returns a message as dicts and lists, as it would be read from YAML."""
    if dataclasses.is_dataclass(value):
        # The fields that have defaults are the message's constants, and the name of its type.
        names = [field.name for field in dataclasses.fields(value) if field.default is dataclasses.MISSING]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype == np.int8 else value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list) else value
