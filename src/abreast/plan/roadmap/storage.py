"""The file of a roadmap: a NumPy archive of plain arrays, and a header in JSON."""

import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from abreast.errors import AbreastError
from abreast.files import DAMAGED_ARCHIVE_ERRORS, read_user_file, write_user_file
from abreast.model.description import LinkShape
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.model import Model
from abreast.plan.collision.edge_checker import HITS_OBSTACLE
from abreast.plan.roadmap.status_cache import KnownStatuses, RobotCondition
from abreast.plan.sampling.buffers import MAX_JOINT_VALUE

FORMAT_VERSION = 1
MAX_NODES = 1_000_000
_MAX_BYTES = 2**31
_SAME = 1e-5  # metres or radians


class RobotSignature(msgspec.Struct):
    """What a roadmap depends on in a robot, in numbers that do not depend on how its file is written."""

    name: str
    joints: list[str]
    ranges: list[float]
    links: dict[str, list[float]]  # for each link with shapes: its pose in two configurations, and the shapes' sizes


class _RoadmapHeader(msgspec.Struct):
    robot: RobotSignature
    obstacles: list[str]
    held: list[float]
    attached: list[str]
    untested: list[list[str]]


class StoredRoadmap(NamedTuple):
    nodes: np.ndarray
    edges: np.ndarray
    condition: RobotCondition
    known: KnownStatuses


def signature_of(model: Model, joints: JointSet) -> RobotSignature:
    ranges = np.clip([placed.joint.limits for placed in joints.joints], -MAX_JOINT_VALUE, MAX_JOINT_VALUE)
    probes = ((k * np.cos(np.arange(joints.size) + k)).clip(*ranges.T).tolist() for k in (0.3, 1.0))
    all_frames = [Frames(model.tree, joints.qpos(q, joints.held_values())) for q in probes]
    links = {}
    for link, (name, body) in enumerate(zip(model.link_names, model.bodies, strict=True)):
        if shapes := body.collisions or body.visuals:
            poses = [
                (frames.origins[link], frames.poses[link].position, *frames.poses[link].rotation)
                for frames in all_frames
            ]
            links[name] = np.concatenate([np.ravel(np.array(poses, float)), *map(_shape_numbers, shapes)]).tolist()
    return RobotSignature(model.name, list(joints.names), ranges.ravel().tolist(), links)


def _shape_numbers(shape: LinkShape) -> np.ndarray:
    placement = shape.pose.matrix()[:3].ravel()
    if shape.mesh is None:
        return np.r_[placement, shape.size]
    vertices, faces = shape.mesh.read()
    corners = np.asarray(vertices, float)[faces].reshape(-1, 3)
    return np.r_[placement, corners.min(0), corners.max(0), corners.mean(0)]


def write_roadmap(path: Path, robot: RobotSignature, roadmap: StoredRoadmap) -> None:
    held, attached, untested = roadmap.condition
    header = _RoadmapHeader(robot, [*roadmap.known.obstacles], [*held], sorted(attached), sorted(map(sorted, untested)))
    content = io.BytesIO()
    np.savez_compressed(
        content,
        roadmap_format_version=FORMAT_VERSION,
        header=np.frombuffer(msgspec.json.encode(header), np.uint8),
        nodes=roadmap.nodes.astype(np.float32),
        edges=roadmap.edges.astype(np.int32),
        statuses=roadmap.known.among(roadmap.known.obstacles, keep_free=False),
    )
    write_user_file(path, content.getvalue())


def read_roadmap(path: Path, robot: RobotSignature) -> StoredRoadmap:
    """Reads a file that `write_roadmap` wrote for this robot, and checks all of it."""
    content = io.BytesIO(read_user_file(path, _MAX_BYTES, "a roadmap"))
    damaged = AbreastError(f"{path} is damaged, or was not written by Roadmap.save(). Build the roadmap again.")
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > _MAX_BYTES:
            raise AbreastError(f"{path} unpacks to more than {_MAX_BYTES >> 20} MB, the limit for a roadmap.")
        content.seek(0)
        archive = np.load(content, allow_pickle=False)
        version = int(archive["roadmap_format_version"])
        if version != FORMAT_VERSION:
            raise AbreastError(f"{path} has format {version}, and this abreast reads {FORMAT_VERSION}. Upgrade it.")
        header = msgspec.json.decode(archive["header"].tobytes(), type=_RoadmapHeader)
        nodes = archive["nodes"].astype(float, casting="same_kind")
        edges, statuses = (archive[name].astype(np.int64, casting="safe") for name in ("edges", "statuses"))
    except (*DAMAGED_ARCHIVE_ERRORS, AttributeError, OverflowError, msgspec.MsgspecError):
        raise damaged from None
    if difference := _difference(header.robot, robot):
        raise AbreastError(
            f"{path} is a roadmap for another robot, {header.robot.name!r}: {difference}. Build one for this robot."
        )
    low, high = np.reshape(robot.ranges, (-1, 2)).T
    is_sound = (
        nodes.shape[1:] == low.shape
        and len(nodes) > 0
        and edges.shape[1:] == (2,)
        and statuses.shape == (len(nodes) + len(edges),)
        and ((nodes >= low - 1e-4) & (nodes <= high + 1e-4)).all()
        and ((edges >= 0) & (edges < len(nodes))).all()
        and ((statuses >= 0) & (statuses < HITS_OBSTACLE + len(header.obstacles))).all()
    )
    if not is_sound:
        raise damaged
    condition = RobotCondition(
        tuple(header.held), frozenset(header.attached), frozenset(map(frozenset, header.untested))
    )
    return StoredRoadmap(nodes, edges, condition, KnownStatuses(tuple(header.obstacles), statuses))


def _difference(stored: RobotSignature, own: RobotSignature) -> str:
    """Says how two robots differ, or returns an empty string."""

    def agree(a: list[float], b: list[float]) -> bool:
        return len(a) == len(b) and np.allclose(a, b, rtol=0, atol=_SAME)

    if stored.joints != own.joints:
        return f"it has the joints {stored.joints}, and this planner has {own.joints}"
    if not agree(stored.ranges, own.ranges):
        return "its joints have other ranges"
    for link in own.links | stored.links:
        if not agree(stored.links.get(link, []), own.links.get(link, [])):
            return f"the link {link!r} has another place or shape there"
    return ""
