from .algorithms.adam import Adam as Adam
from .algorithms.learner import Learner as Learner, LearnerSetup as LearnerSetup
from .algorithms.ppo import generalised_advantages as generalised_advantages
from .config import (
    BCConfig as BCConfig,
    DistilConfig as DistilConfig,
    LearnerConfig as LearnerConfig,
    PPOConfig as PPOConfig,
    SACConfig as SACConfig,
)
from .data.rollouts import RolloutBatch as RolloutBatch
from .networks.distributions import Distribution as Distribution
from .networks.network import Network as Network
from .networks.policy import Policy as Policy
from .registry import algorithm_names as algorithm_names, register_algorithm as register_algorithm
