"""The compiled kernels of one environment, and the order in which a step and a reset launch them."""

from collections.abc import Callable
from typing import Any

import abreast.kernel as K
from abreast.env.episode import EnvArrays, StepOutputs
from abreast.env.mujoco_engine import MujocoEngine
from abreast.env.step.control_step import ControlStep
from abreast.sim.batch import WorldBatch


class EnvLaunches:
    """Binds the kernels of a `ControlStep` to an environment's arrays.

    Args:
        actions, outputs: arrays of the kinds that `step` will be given.
        chosen: a bool for each world, which says whether `reset` resets it.
        engine: takes the physics steps in place of the task's physics, if it is given.
        debug: whether the terms are interpreted in Python. The physics and the sensors are still compiled.

    Attributes:
        step: takes a control step, given the actions and the outputs to fill.
    """

    step: Callable[[Any, StepOutputs], None]

    def __init__(
        self,
        control: ControlStep,
        worlds: WorldBatch,
        arrays: EnvArrays,
        actions: Any,
        outputs: StepOutputs,
        chosen: K.Batch,
        engine: MujocoEngine | None,
        debug: bool,
    ) -> None:
        self.control = control
        self._worlds = worlds
        self._arrays = arrays
        self._actions = actions
        self._outputs = outputs
        self._chosen = chosen
        self._engine = engine
        self._debug = debug
        self._kernels: dict[Callable[..., None], K.Kernel] = {}
        self.bind()

    def bind(self) -> None:
        """Bind every kernel to the present arrays. Each is compiled only once. After an error, nothing has changed."""
        control = self.control
        has_sensors = bool(self._worlds.physics.sensors)
        reset = self._bound(control.reset, self._chosen, False)
        observe_resets = self._bound(control.observe_resets) if has_sensors else None
        if self._engine or has_sensors or self._debug:
            self.step = self._step_in_parts(has_sensors)
        else:
            self.step = self._bound(control.step, self._actions, self._outputs)
        self._reset = reset
        self._observe_resets = observe_resets

    def _bound(self, function: Callable[..., None], *arguments: Any) -> Callable[..., None]:
        """Return a launch of a kernel that runs terms. Its own arguments replace all of `arguments`."""
        if not self._debug:
            return self._compiled(function, *arguments)
        kernel = K.Kernel(function)
        return lambda *given: kernel.interpret(self._worlds.worlds, self._arrays, *(given or arguments))

    def _compiled(self, function: Callable[..., None], *arguments: Any) -> K.Launch:
        kernel = self._kernels.setdefault(function, K.Kernel(function))
        return kernel.bind(self._worlds.worlds, self._arrays, *arguments, device=self._worlds.device)

    def _step_in_parts(self, has_sensors: bool) -> Callable[[Any, StepOutputs], None]:
        control = self.control
        if self._engine or self._debug:
            simulate = self._simulate_with(self._engine) if self._engine else self._simulate_in_debug()
            finish = self._bound(control.finish_after_engine, self._outputs)
        else:
            simulate = self._bound(control.simulate, self._actions)
            finish = self._bound(control.finish, self._outputs)
        finish_resets = self._bound(control.finish_resets, self._outputs) if has_sensors else None

        def step(actions: Any, outputs: StepOutputs) -> None:
            simulate(actions)
            self._refresh_sensors()
            finish(outputs)
            if finish_resets:
                self._refresh_sensors()
                finish_resets(outputs)

        return step

    def _simulate_with(self, engine: MujocoEngine) -> Callable[[Any], None]:
        apply_actions = self._bound(self.control.apply_actions, self._actions)
        drive = self._bound(self.control.drive, 0)
        substeps = self.control.timing.substeps
        steps_between_drives = 1 if self.control.runner.terms.drives else substeps

        def simulate(actions: Any) -> None:
            apply_actions(actions)
            for substep in range(0, substeps, steps_between_drives):
                drive(substep)
                engine.advance(steps_between_drives)

        return simulate

    def _simulate_in_debug(self) -> Callable[[Any], None]:
        """Return what `ControlStep.simulate` does, with the action term and the drives interpreted."""
        control = self.control
        reads_outputs: set[bool] = set()
        apply_actions = self._bound(control.apply_actions, self._actions)
        drive = self._bound(lambda arrays, substep: reads_outputs.add(control.run_drives(arrays, substep)), 0)
        prepare = self._compiled(control.prepare_physics)
        step_physics = self._compiled(control.step_physics, True)

        def simulate(actions: Any) -> None:
            apply_actions(actions)
            prepare()
            for substep in range(control.timing.substeps):
                drive(substep)
                step_physics(any(reads_outputs) or substep == control.timing.substeps - 1)

        return simulate

    def reset(self, stagger: bool) -> None:
        """Begin an episode in the chosen worlds, and take their first observations."""
        self._reset(self._chosen, stagger)
        if self._observe_resets:
            self._refresh_sensors()
            self._observe_resets()

    def _refresh_sensors(self) -> None:
        for name in self._worlds.physics.sensors:
            self._worlds.sensors.refresh(name)
