"""Times the pose and the Jacobian of the Panda's hand on one thread, beside Pinocchio called from Python."""

import timeit

import numpy as np
import pinocchio
import tyro

import abreast as ab
from abreast.model.robots.catalogue import find_robot


def main(count: int = 100_000) -> None:
    """Print the best time for one configuration. abreast gets a batch of `count`, and Pinocchio loops over 5,000."""
    oracle = pinocchio.buildModelFromUrdf(str(find_robot("panda").path))
    data = oracle.createData()
    hand = oracle.getFrameId("panda_hand")
    q = np.random.default_rng(0).uniform(-2, 2, (count, oracle.nq))
    kinematics = ab.Kinematics(ab.load("panda"), list(oracle.names)[1:], threads=1)

    def poses():
        for configuration in q[:5000]:
            pinocchio.forwardKinematics(oracle, data, configuration)
            pinocchio.updateFramePlacement(oracle, data, hand)

    def jacobians():
        for configuration in q[:5000]:
            pinocchio.computeFrameJacobian(oracle, data, configuration, hand, pinocchio.LOCAL_WORLD_ALIGNED)

    print("| | abreast, ns | Pinocchio, ns | Ratio |\n|---|---|---|---|")
    for name, peer in (("pose", poses), ("jacobian", jacobians)):
        ours = min(timeit.repeat(lambda: getattr(kinematics, name)(q, "panda_hand"), number=1, repeat=20)) / count
        theirs = min(timeit.repeat(peer, number=1, repeat=10)) / 5000
        print(f"| `{name}` | {1e9 * ours:.0f} | {1e9 * theirs:,.0f} | {theirs / ours:.0f}× |")


if __name__ == "__main__":
    tyro.cli(main)
