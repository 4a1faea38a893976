"""The page's lights, and the colours that make its surfaces look as they do in `ab.render`.

The browser lights a surface in linear RGB, and then applies ACES tone mapping and sRGB encoding, which viser cannot
switch off. A material's colour is therefore found by running those steps backward from the colour of the picture.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from abreast.rendering.rasteriser import ALBEDO_FLOOR, ALBEDO_SCALE
from abreast.rendering.renderer import SUN

if TYPE_CHECKING:
    import viser

Rgb = tuple[int, int, int]

# These five were fitted by least squares, so that faces in all directions are shaded as they are in a picture.
_REFERENCE_DIFFUSE = 0.82  # The colours agree exactly where the picture's diffuse term has this value.
_REFERENCE_RADIANCE = 0.8  # of a white material there
_SKY_SHARE = 0.6  # of the reference radiance
_SUN_SHARE = 1.3
_GROUND_COLOUR = (170, 170, 170)  # the light from below, as a share of the sky's in sRGB
_SPECULAR_REFLECTANCE = 0.008  # what the browser's rough material adds to any colour

# three.js uses Stephen Hill's fit of ACES: a matrix, the curve (v² + a v - b) / (c v² + d v + e), and a matrix.
_ACES_INPUT = np.array([[0.59719, 0.35458, 0.04823], [0.07600, 0.90834, 0.01566], [0.02840, 0.13383, 0.83777]]) / 0.6
_ACES_CURVE = 0.0245786, 0.000090537, 0.983729, 0.4329510, 0.238081
_ACES_OUTPUT = np.array([[1.60475, -0.53108, -0.07367], [-0.10208, 1.10813, -0.00605], [-0.00327, -0.07276, 1.07602]])


def add_lights(scene: "viser.SceneApi") -> None:
    """Replace viser's lights by the sky and the sun of `ab.render`."""
    scene.configure_environment_map(None)
    scene.configure_default_lights(False)
    intensity = math.pi * _REFERENCE_RADIANCE  # A Lambertian surface's radiance is its irradiance over π.
    scene.add_light_hemisphere(
        "/sky", ground_color=_GROUND_COLOUR, intensity=_SKY_SHARE * intensity, position=(0, 0, 1)
    )
    x, y, z = -SUN.axes()[2]
    scene.add_light_directional("/sun", intensity=_SUN_SHARE * intensity, cast_shadow=True, position=(x, y, z))


def batched_mesh_colour(rgb: ArrayLike) -> Rgb:
    """Return the bytes for a model's colour, from 0 to 1, on a batched mesh. viser reads those as linear RGB."""
    return _as_bytes(_reflectance(rgb))


def mesh_colour(rgb: ArrayLike) -> Rgb:
    """Return the bytes for a model's colour, from 0 to 1, on a single mesh. viser reads those as sRGB."""
    linear = _reflectance(rgb)
    return _as_bytes(np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055))


def _reflectance(rgb: ArrayLike) -> np.ndarray:
    """Return the linear reflectance with which the page shows a colour as a picture does."""
    shown = _REFERENCE_DIFFUSE * (ALBEDO_SCALE * np.clip(rgb, 0.0, 1.0) + ALBEDO_FLOOR)
    linear = ((shown + 0.055) / 1.055) ** 2.4  # The floor keeps it above the linear part of sRGB.
    y = np.linalg.solve(_ACES_OUTPUT, linear)
    a, b, c, d, e = _ACES_CURVE
    # The curve's inverse is the positive root of (1 - c y) v² + (a - d y) v - (b + e y).
    v = (d * y - a + np.sqrt((a - d * y) ** 2 + 4 * (1 - c * y) * (b + e * y))) / (2 * (1 - c * y))
    return (np.linalg.solve(_ACES_INPUT, v) / _REFERENCE_RADIANCE - _SPECULAR_REFLECTANCE).clip(0.0, 1.0)


def _as_bytes(rgb: np.ndarray) -> Rgb:
    red, green, blue = (round(255 * float(channel)) for channel in rgb)
    return red, green, blue
