import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.geometry.rotation import Quat, rotation_about
from abreast.geometry.vector import Vec3


@pytest.mark.parametrize("angle", [0.0, 1e-9, 0.3, 3.1])
def test_rotations_match_scipy(rng, angle):
    for axis in Rotation.random(5, rng=rng).apply([1, 0, 0]):
        turn, expected = Vec3(*(angle * axis).tolist()), Rotation.from_rotvec(angle * axis)
        np.testing.assert_allclose(Quat.exp(turn), expected.as_quat(scalar_first=True), atol=1e-14)
        np.testing.assert_allclose(Quat.exp(turn).matrix().T, expected.as_matrix(), atol=1e-14)
        np.testing.assert_allclose(rotation_about(Vec3(*axis.tolist()), angle).T, expected.as_matrix(), atol=1e-14)
        for sign in (1, -1):
            np.testing.assert_allclose(Quat(*(sign * x for x in Quat.exp(turn))).log(), turn, atol=1e-14)


def test_poses_compose_like_matrices(rng):
    a, b = ab.Pose(rng.normal(size=(7, 3)), rng.normal(size=(7, 4))), ab.Pose(rng.normal(size=3), rng.normal(size=4))
    np.testing.assert_allclose(
        a.matrix()[:, :3, :3], Rotation.from_quat(a.wxyz, scalar_first=True).as_matrix(), atol=1e-14
    )
    np.testing.assert_allclose((a @ b).matrix(), a.matrix() @ b.matrix(), atol=1e-14)
    np.testing.assert_allclose(a.inverse().matrix(), np.linalg.inv(a.matrix()), atol=1e-14)


@pytest.mark.parametrize(
    "arguments", [([1, 2],), ([1, 2, np.nan],), ("abc",), ([0, 0, 0], [0, 0, 0, 0]), (np.ones((2, 3)), np.ones((3, 4)))]
)
def test_bad_poses_are_refused(arguments):
    with pytest.raises(ab.AbreastError, match="pose's"):
        ab.Pose(*arguments)
