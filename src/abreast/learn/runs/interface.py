"""A task's interface, which ties a policy or a demonstration to it. `EnvFactory.interface` makes one."""

from typing import Any

from gymnasium.spaces import Box

from abreast.env.adapters.factory import EnvFactory
from abreast.env.spec import EnvSpec, described_discrete, flat_space
from abreast.errors import AbreastError
from abreast.settings import as_stored

# If one of these differs, the policy cannot run at all.
_ESSENTIAL_KEYS = ("action_size", "action_space", "observation_size", "observations", "image_shape", "own_network")


def require_same_interface(factory: EnvFactory, interface: dict[str, Any], config: Any, subject: str) -> None:
    """Check that `subject`, which was made with that interface and those task settings, fits the factory's task."""
    present = factory.interface()
    for key in _ESSENTIAL_KEYS:
        if present.get(key) != interface.get(key):
            raise AbreastError(
                f"{subject} does not fit this task: its {key} is {interface.get(key)!s:.80}, not "
                f"{present.get(key)!s:.80}. Use the task and the settings that it was made with"
                f"{_changed_settings(config, as_stored(factory.config))}."
            )


def _changed_settings(original: Any, present: dict[str, Any] | None) -> str:
    """Return a colon and the original values of the settings that have changed, or nothing if none has."""
    if not isinstance(original, dict) or not present:
        return ""
    changed = [f"{name}={value!r:.40}" for name, value in original.items() if present.get(name, value) != value]
    return f": {', '.join(changed)}" if changed else ""


def recorded_spec(interface: dict[str, Any]) -> EnvSpec | None:
    """Return the policy's spaces if the interface records them. That of a Gymnasium environment has only the sizes."""
    if "observations" not in interface:
        return None
    observation_space = flat_space(interface["observation_size"])
    limit = interface["action_limit"]
    discrete = interface.get("action_space")
    return EnvSpec(
        observation_space=observation_space,
        critic_space=observation_space,
        action_space=described_discrete(discrete) if discrete else Box(-limit, limit, (interface["action_size"],)),
        action_limit=limit,
    )
