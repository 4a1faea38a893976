"""MuJoCo cannot pickle an `MjSpec`, so it travels as XML, beside the compiled model that has its exact numbers."""

import os
from typing import Any, NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.fingerprint import differing_fields, fingerprint
from abreast.model.io.mjcf import compile_spec, mujoco_warnings


class PickledSpec(NamedTuple):
    xml: str
    folder: str  # where its asset files are
    assets: dict[str, bytes]
    files: list[str]  # of each mesh, then each height field and texture; empty if it has none
    vertices: list[list[float]]  # of each mesh, if it has no file
    heights: list[list[float]]  # of each height field, likewise

    @staticmethod
    def of(spec: Any, compiled: Any) -> "PickledSpec":
        with mujoco_warnings():
            xml = spec.copy().to_xml()
        folder = os.path.join(os.path.abspath(spec.modelfiledir), "")
        vertices, heights = [list(mesh.uservert) for mesh in spec.meshes], [list(own.userdata) for own in spec.hfields]
        # The XML forgets the folders of the models that the file attaches.
        starts = np.r_[compiled.mesh_pathadr, compiled.hfield_pathadr, compiled.tex_pathadr].tolist()
        paths = (os.fsdecode(compiled.paths[start:].partition(b"\0")[0]) if start >= 0 else "" for start in starts)
        files = [os.path.abspath(path) if os.path.isfile(path) else "" for path in paths]
        return PickledSpec(xml, folder, dict(spec.assets), files, vertices, heights)

    def restored(self, compiled: Any, name: str) -> Any:
        """The XML has six digits. The rest come from `compiled`."""
        with mujoco_warnings():
            spec = mujoco.MjSpec.from_string(self.xml, assets=self.assets)
            spec.modelfiledir = self.folder
            for asset, file in zip([*spec.meshes, *spec.hfields, *spec.textures], self.files, strict=True):
                asset.file = file or asset.file
            for mesh, vertices in zip(spec.meshes, self.vertices, strict=True):
                mesh.uservert = vertices or mesh.uservert
            for field, heights, size in zip(spec.hfields, self.heights, compiled.hfield_size, strict=True):
                field.userdata, field.size = heights or field.userdata, size
            # MuJoCo copies back only from a model that this very specification made.
            exact = compile_spec(spec, name)
            _copy_floats(compiled, exact)
            _copy_floats(compiled.opt, exact.opt)
            try:
                spec.copy_back(exact)
            except ValueError as error:
                raise _refusal(name, " ".join(str(error).split())) from None
            # It leaves out a fixed tendon's coefficients, which keep their six digits.
            differing = differing_fields(fingerprint(compile_spec(spec, name)), fingerprint(compiled), 1e-5)
        if differing:
            raise _refusal(name, f"its {differing[0]} would change")
        return spec


def _refusal(name: str, reason: str) -> AbreastError:
    return AbreastError(f"{name!r} cannot be added to after pickling ({reason}). Load its file again.")


def _copy_floats(source: Any, target: Any) -> None:
    for name in dir(source):
        value = getattr(source, name)
        if isinstance(value, float):
            setattr(target, name, value)
        elif isinstance(value, np.ndarray) and value.dtype == float and value.shape == getattr(target, name).shape:
            getattr(target, name)[...] = value
