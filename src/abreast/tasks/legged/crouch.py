"""Fits a standing pose with bent legs, for a robot whose file has none, or one with straight legs."""

from collections.abc import Sequence

import numpy as np

from abreast.tasks.legged.leg_geometry import LegGeometry

# A robot stands at this fraction of its legs' reach, since bent legs leave room to step.
_BIPED_EXTENSION = 0.94
_MULTILEGGED_EXTENSION = 0.74
_STRAIGHT = 0.98
_LINKAGE_WEIGHT = 100.0  # Closed linkages count for far more in the fit than the feet's positions.


def fit_crouch(geometry: LegGeometry, feet: list[int], driven: Sequence[int], rest: np.ndarray) -> np.ndarray:
    """Return a pose with each foot under its hip, by bounded least squares. Flat feet stay flat.

    A first fit stretches the legs down as far as they go, and a second raises the feet from there. `driven` has the
    indices of the joints with motors. Joints outside the legs stay as in `rest`.
    """
    from scipy.optimize import least_squares  # SciPy is slow to import, and most robots need no fit.

    low, high = geometry.limits.T
    soles = [geometry.sole(foot, rest) for foot in feet]
    legs = [geometry.leg_joints(foot) for foot in feet]
    # A passive joint stays at rest, unless a linkage ties it to others.
    free = np.union1d(np.intersect1d(np.concatenate(legs), driven), joints_in_linkages(geometry)).astype(int)
    bounds = (low[free], np.maximum(high, low + 1e-9)[free])
    flat_feet = [foot for foot, leg in zip(feet, legs, strict=True) if len(leg) > 3]  # These legs have ankles.

    data = geometry.set_pose(rest)
    anchors = data.xanchor[geometry.joint_ids]
    axes_y = data.xaxis[geometry.joint_ids, 1]
    verticals = data.xmat[flat_feet, 6:].copy()  # in each flat foot's frame
    hips = np.array([anchors[leg[:3]].mean(0) if len(leg) > 3 else anchors[leg[0]] for leg in legs])
    pitch_joints = [[joint for joint in leg if abs(axes_y[joint]) > 0.9] for leg in legs]
    rest_points = geometry.contact_points(soles, rest)
    reach = np.linalg.norm(rest_points - hips, axis=1).mean()

    def fit(targets: np.ndarray, start: np.ndarray) -> np.ndarray:
        pose = rest.copy()

        def residuals(angles: np.ndarray) -> np.ndarray:
            pose[free] = angles
            position_errors = (geometry.contact_points(soles, pose) - targets) / reach
            tilts = data.xmat[flat_feet, 6:] - verticals
            linkage_errors = _LINKAGE_WEIGHT * geometry.equality_errors(pose)
            return np.r_[position_errors.ravel(), tilts.ravel(), 0.01 * (angles - rest[free]), linkage_errors]

        pose[free] = least_squares(residuals, np.clip(start[free], *bounds), bounds=bounds).x
        return pose

    # Along x, a foot goes under the first joint that swings its leg forward. Along y, it stays where the file has it.
    xs = [anchors[joints[0], 0] if joints else x for joints, x in zip(pitch_joints, rest_points[:, 0], strict=True)]
    targets = np.c_[xs, rest_points[:, 1], hips[:, 2] - 1.2 * reach]
    stretched_points = geometry.contact_points(soles, fit(targets, rest))
    extension = _BIPED_EXTENSION if len(feet) == 2 else _MULTILEGGED_EXTENSION
    targets[:, 2] = (hips[:, 2] - extension * np.maximum(hips[:, 2] - stretched_points[:, 2], reach)).mean()
    knees_forward = (targets[:, 0] < targets[:, 0].mean()) | (len(feet) == 2)
    return fit(targets, _with_bent_knees(geometry, rest, pitch_joints, np.sign(axes_y), knees_forward))


def has_straight_legs(geometry: LegGeometry, feet: list[int], pose: Sequence[float]) -> bool:
    """Return whether the joints that bend the legs are nearly in line, from which no foot can be lifted gently."""
    data = geometry.set_pose(pose)
    for foot in feet:
        joints = geometry.joint_ids[geometry.leg_joints(foot)]
        hinges = data.xanchor[joints[abs(data.xaxis[joints, 1]) > 0.9]][:, ::2]
        if len(hinges) < 3 or np.ptp(hinges[:, 1]) < _STRAIGHT * np.linalg.norm(np.diff(hinges, axis=0), axis=1).sum():
            return False
    return True


def joints_in_linkages(geometry: LegGeometry, with_mimics: bool = True) -> list[int]:
    """Return the indices of the joints whose angles some equality constraint depends on."""
    rest = geometry.rest_pose
    at_rest, *nudged = (geometry.equality_errors(q, with_mimics) for q in (rest, *rest + 0.1 * np.eye(len(rest))))
    return [k for k, errors in enumerate(nudged) if abs(errors - at_rest).max(initial=0) > 1e-9]


def _with_bent_knees(
    geometry: LegGeometry, rest: np.ndarray, pitch_joints: list[list[int]], axis_signs: np.ndarray, forward: np.ndarray
) -> np.ndarray:
    """Return a first guess with slightly bent legs, because a straight leg could bend either way.

    A knee bends the way that its limits favour. If they are symmetric, `forward` says for each leg which way it points:
    a biped's point forward, and a quadruped's toward each other, in an X. `axis_signs` says whether each joint's axis
    points along +y or −y.
    """
    pose = rest.copy()
    for joints, default_direction in zip(pitch_joints, np.where(forward, 1.0, -1.0), strict=True):
        if len(joints) >= 2:
            hip, knee = joints[:2]
            asymmetry = np.clip(geometry.limits[knee], -3.0, 3.0).sum()
            direction = np.sign(asymmetry) * axis_signs[knee] if abs(asymmetry) > 0.5 else default_direction
            pose[hip] = -0.4 * direction * axis_signs[hip]
            pose[knee] = 0.8 * direction * axis_signs[knee]
    return pose
