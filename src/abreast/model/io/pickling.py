"""Pickling a `mujoco.MjSpec`, which MuJoCo cannot do.

The specification is stored as XML, whose numbers have six digits. The exact numbers are restored from the compiled
model, which is pickled beside it.
"""

import os
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.model.fingerprint import differing_fields, fingerprint
from abreast.model.io.mjcf import compile_spec, mujoco_warnings


class PickledSpec(NamedTuple):
    """A specification as plain data.

    Attributes:
        folder: The folder that asset paths in the XML start from.
        files: The absolute path of each mesh, then each height field, then each texture, or "" if it has no file.
        vertices: The vertices of each mesh that has no file.
        heights: The heights of each height field that has no file.
    """

    xml: str
    folder: str
    assets: dict[str, bytes]
    files: list[str]
    vertices: list[list[float]]
    heights: list[list[float]]

    @staticmethod
    def from_spec(spec: mujoco.MjSpec, compiled: mujoco.MjModel) -> "PickledSpec":
        with mujoco_warnings():
            xml = spec.copy().to_xml()
        return PickledSpec(
            xml=xml,
            folder=os.path.join(os.path.abspath(spec.modelfiledir), ""),
            assets=dict(spec.assets),
            files=_asset_files(compiled),
            vertices=[list(mesh.uservert) for mesh in spec.meshes],
            heights=[list(field.userdata) for field in spec.hfields],
        )

    def restore(self, compiled: mujoco.MjModel, name: str) -> mujoco.MjSpec:
        """Return a specification that compiles to `compiled`, or raise an error that names the model `name`."""
        with mujoco_warnings():
            spec = self._parse(compiled)
            # MuJoCo copies numbers back only from a model that this very specification was compiled to.
            exact = compile_spec(spec, name)
            _copy_floats(compiled, exact)
            _copy_floats(compiled.opt, exact.opt)
            try:
                spec.copy_back(exact)
            except ValueError as error:
                raise _cannot_restore(name, " ".join(str(error).split())) from None
            # The tolerance is for a fixed tendon's coefficients, which are not copied back and keep their six digits.
            differing = differing_fields(fingerprint(compile_spec(spec, name)), fingerprint(compiled), 1e-5)
        if differing:
            raise _cannot_restore(name, f"its {differing[0]} would change")
        return spec

    def _parse(self, compiled: mujoco.MjModel) -> mujoco.MjSpec:
        spec = mujoco.MjSpec.from_string(self.xml, assets=self.assets)
        spec.modelfiledir = self.folder
        for asset, file in zip([*spec.meshes, *spec.hfields, *spec.textures], self.files, strict=True):
            asset.file = file or asset.file
        for mesh, vertices in zip(spec.meshes, self.vertices, strict=True):
            mesh.uservert = vertices or mesh.uservert
        for field, heights, size in zip(spec.hfields, self.heights, compiled.hfield_size, strict=True):
            field.userdata = heights or field.userdata
            field.size = size
        return spec


def _asset_files(model: mujoco.MjModel) -> list[str]:
    """Return the assets' absolute paths, which the XML loses for any model that the file attaches."""
    files = []
    for start in np.r_[model.mesh_pathadr, model.hfield_pathadr, model.tex_pathadr].tolist():
        path = os.fsdecode(model.paths[start:].partition(b"\0")[0]) if start >= 0 else ""
        files.append(os.path.abspath(path) if os.path.isfile(path) else "")
    return files


def _cannot_restore(name: str, reason: str) -> AbreastError:
    return AbreastError(f"{name!r} cannot be added to after pickling ({reason}). Load its file again.")


def _copy_floats(source: object, target: object) -> None:
    """Copy every attribute that is a float, or an array of floats with the same shape in both objects."""
    for name in dir(source):
        value = getattr(source, name)
        if isinstance(value, float):
            setattr(target, name, value)
        elif isinstance(value, np.ndarray) and value.dtype == float and value.shape == getattr(target, name).shape:
            getattr(target, name)[...] = value
