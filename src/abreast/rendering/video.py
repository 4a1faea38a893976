"""This module encodes a sequence of pictures as a GIF or an MP4."""

import contextlib
import io
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from abreast.errors import AbreastError, import_extra
from abreast.files import write_user_file


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write frames of (height, width, 3) RGB bytes, in the format that the suffix of `path` names.

    The path is checked before the first frame is asked for. An existing file is replaced only by a complete video.
    """
    encode = {".gif": _encode_gif, ".mp4": _encode_mp4}.get(path.suffix.lower())
    if encode is None:
        raise AbreastError(f"{path} must end in .gif or .mp4.")
    if not os.access(path.parent, os.W_OK) or path.is_dir():
        raise AbreastError(f"{path} cannot be written. Give a file in a folder that exists.")
    write_user_file(path, encode(iter(frames), fps))


def _encode_gif(frames: Iterator[np.ndarray], fps: float) -> bytes:
    Image = import_extra("PIL.Image", "view")
    # Every frame uses the first one's palette, or the colours would flicker.
    first = Image.fromarray(next(frames)).quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    others = (Image.fromarray(frame).quantize(palette=first, dither=Image.Dither.NONE) for frame in frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=others, duration=round(1000 / fps), loop=0)
    return file.getvalue()


def _encode_mp4(frames: Iterator[np.ndarray], fps: float) -> bytes:
    ffmpeg = import_extra("imageio_ffmpeg", "view")
    first = next(frames)
    height, width = (size - size % 2 for size in first.shape[:2])  # H.264 needs even sides.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        writer = ffmpeg.write_frames(str(path), (width, height), fps=fps, quality=7, macro_block_size=2)
        with contextlib.closing(writer):
            writer.send(None)  # This starts the generator, and with it ffmpeg.
            for frame in itertools.chain([first], frames):
                writer.send(np.ascontiguousarray(frame[:height, :width]))
        return path.read_bytes()
