"""Opening a USD file with its references, payloads and variants, from local files only."""

import codecs
import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from pxr import Ar, Pcp, Sdf, Tf, Usd, UsdUtils

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.files import read_user_file

MAX_USD_BYTES = 2 * 2**30


@contextlib.contextmanager
def usd_diagnostics(path: Path) -> Iterator[None]:
    """Keep USD from printing its warnings, and raise its errors as abreast's."""
    delegate = UsdUtils.CoalescingDiagnosticDelegate()  # It takes the warnings for as long as it exists.
    try:
        yield
    except Tf.ErrorException as error:
        message = " ".join(str(getattr(error.args[0], "commentary", error)).split())
        raise AbreastError(f"{path} cannot be read as USD: {message[:500]}") from None
    finally:
        del delegate


def open_stage(path: Path, variants: Mapping[str, str]) -> Usd.Stage:
    """Return the composed stage, with these variants selected by the name of their set."""
    layer = _open_layer(path)
    if Ar.GetRegisteredURISchemes():
        _refuse_remote_layers(layer, set())
    stage = Usd.Stage.Open(layer)
    for used in stage.GetUsedLayers():
        if not used.anonymous and not used.dirty:
            used.Reload()  # USD reuses a layer that is still open, even if its file has changed since.
    _select_variants(stage, variants, path)
    _check_composition(stage, path)
    return stage


def _open_layer(path: Path) -> Sdf.Layer:
    content = read_user_file(path, MAX_USD_BYTES, "a USD file")
    if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise AbreastError(f"{path} starts with a byte order mark, which USD forbids. Save it as UTF-8 without one.")
    if not content.startswith((b"#usda", b"PXR-USDC", b"PK")):
        raise AbreastError(f"{path} is not a USD file. One in text starts with the line '#usda 1.0'.")
    if re.match(rb"#usda[^\r\n]*\r[^\n]", content):
        raise AbreastError(f"{path} ends its lines with CR alone, which USD forbids. Save it with LF or CRLF.")
    layer = Sdf.Layer.FindOrOpen(str(path.absolute()))
    if layer is None:
        raise AbreastError(f"{path} cannot be read as USD. It may be truncated, so copy it again.")
    return layer


def _refuse_remote_layers(layer: Sdf.Layer, seen: set[str]) -> None:
    """Refuse any URL, even in a variant that is not selected. A resolver plugin, as in Isaac Sim, would fetch it."""
    for asset in filter(None, layer.GetCompositionAssetDependencies()):
        if _is_url(asset):
            raise AbreastError(f"{layer.identifier}: {_missing_asset(asset)}")
        absolute = layer.ComputeAbsolutePath(asset)
        if absolute not in seen:
            seen.add(absolute)
            if dependency := Sdf.Layer.FindOrOpen(absolute):
                _refuse_remote_layers(dependency, seen)


def _is_url(asset: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+:", asset) is not None  # A drive on Windows has only one letter.


def _missing_asset(asset: str) -> str:
    if _is_url(asset):
        url = re.sub(":/+", "://", asset, count=1)  # USD's messages have one slash.
        return (
            f"it refers to {url}, and abreast fetches nothing. Download that file and refer to the copy, "
            "or save the robot with Collect Assets in Isaac Sim."
        )
    return f"it refers to {asset}, which is missing or unreadable. Copy the robot's whole folder, or correct the path."


def variant_choices(stage: Usd.Stage) -> str:
    """Return the variant sets in words, as in "Physics: None (selected), PhysX"."""
    choices = {}
    for prim in stage.Traverse():
        for name in prim.GetVariantSets().GetNames():
            variant_set = prim.GetVariantSet(name)
            selected = variant_set.GetVariantSelection()
            labels = [f"{each} (selected)" if each == selected else each for each in variant_set.GetVariantNames()]
            choices[name] = f"{name}: {', '.join(labels)}"
    return "; ".join(choices.values())


def _select_variants(stage: Usd.Stage, variants: Mapping[str, str], path: Path) -> None:
    stage.SetEditTarget(stage.GetSessionLayer())
    for name, selection in variants.items():
        offered = [(prim.GetPath(), names) for prim in stage.Traverse() if (names := prim.GetVariantSets().GetNames())]
        owners = [owner for owner, names in offered if name in names]
        if not owners:
            known = dict.fromkeys(known for _, names in offered for known in names)
            raise AbreastError(f"{path}: variants= cannot be applied. {unknown_name('variant set', name, known)}")
        for owner in reversed(owners):  # A selection may remove the prims below it.
            variant_set = stage.GetPrimAtPath(owner).GetVariantSet(name)
            if selection not in variant_set.GetVariantNames():
                reason = unknown_name(f"variant of {name!r}", selection, variant_set.GetVariantNames())
                raise AbreastError(f"{path}: variants= cannot be applied. {reason}")
            variant_set.SetVariantSelection(selection)


def _check_composition(stage: Usd.Stage, path: Path) -> None:
    """Refuse a stage that lacks a part. USD itself only prints a warning, and goes on without that part."""
    dangling = []
    for error in stage.GetCompositionErrors():
        message = " ".join(str(error).split())
        prim_path = str(getattr(error.rootSite, "path", "/"))
        place = str(path) if prim_path == "/" else f"{path}: {prim_path}"
        asset = re.search("@(.*?)@", message)
        if asset and error.errorType in (Pcp.ErrorType_InvalidAssetPath, Pcp.ErrorType_InvalidSublayerPath):
            raise AbreastError(f"{place}: {_missing_asset(asset[1])}")
        # Isaac Sim's importer refers to the shapes of every link, even of one that has none.
        if error.errorType == Pcp.ErrorType_UnresolvedPrimPath and (
            shapes := re.search("</(visuals|colliders)/.*?>", message)
        ):
            dangling.append(shapes[0])
        else:
            raise AbreastError(f"{path} cannot be composed: {message}")
    if dangling:
        message = f"{path} refers to shapes that it does not have: {', '.join(dict.fromkeys(dangling))}."
        warnings.warn(message, AbreastWarning, stacklevel=2)
