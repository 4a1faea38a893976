"""Pictures, one after another, as a GIF or an MP4."""

import contextlib
import io
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from abreast.errors import AbreastError, import_extra
from abreast.files import write_for_user


def write_video(path: Path, frames: Iterable[np.ndarray], rate: float) -> None:
    """An existing file is replaced only once the whole video is there."""
    encode = {".gif": _gif, ".mp4": _mp4}.get(path.suffix.lower())
    if encode is None:
        raise AbreastError(f"{path} must end in .gif or .mp4.")
    if not os.access(path.parent, os.W_OK) or path.is_dir():
        raise AbreastError(f"{path} cannot be written. Give a file in a folder that exists.")
    write_for_user(path, encode(iter(frames), rate))


def _gif(frames: Iterator[np.ndarray], rate: float) -> bytes:
    image, file = import_extra("PIL.Image", "view"), io.BytesIO()
    # One palette for all, or the colours would flicker.
    first = image.fromarray(next(frames)).quantize(128, image.Quantize.MAXCOVERAGE, kmeans=2, dither=image.Dither.NONE)
    rest = (image.fromarray(frame).quantize(palette=first, dither=image.Dither.NONE) for frame in frames)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=round(1000 / rate), loop=0)
    return file.getvalue()


def _mp4(frames: Iterator[np.ndarray], rate: float) -> bytes:
    ffmpeg, first = import_extra("imageio_ffmpeg", "view"), next(frames)
    height, width = (length - length % 2 for length in first.shape[:2])  # H.264 needs even sides.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        writer = ffmpeg.write_frames(str(path), (width, height), fps=rate, quality=7, macro_block_size=2)
        with contextlib.closing(writer):
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(np.ascontiguousarray(frame[:height, :width]))
        return path.read_bytes()
