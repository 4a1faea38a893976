"""Copying the sensors' pictures into the first columns of the observation. They may be large, so loops do it."""

import abreast.kernel as K
from abreast.env.episode import EpisodeState
from abreast.env.step.observation_layout import ObservationLayout


def store_images(layout: ObservationLayout, episode: EpisodeState, failed: K.Condition, at_reset: bool) -> None:
    """Put the latest pictures in the observation, and move the older frames back. A failed world's pictures are zeros.

    At a reset there is no past, so the latest pictures fill every frame.
    """
    if not layout.image_shape:
        return
    i = K.index()
    history = layout.settings.history
    _, rows, columns = layout.image_shape
    frame_size = layout.pixels // history
    channel_start = 0
    for name, part in layout.settings.images.items():
        picture = episode.readings[name][part]
        picture.require_length(1, rows)
        picture.require_length(2, columns)
        channels = [()] if len(picture.shape) == 3 else [(0,), (1,), (2,)]
        for channel in channels:
            for row in K.loop(rows):
                for column in K.loop(columns):
                    pixel = K.where(failed, 0.0, picture[i, row, column, *channel])
                    position = channel_start + row * columns + column
                    for age in reversed(range(history)):
                        is_latest = at_reset or age == 0
                        value = pixel if is_latest else episode.observation[i, 0, position + (age - 1) * frame_size]
                        episode.observation[i, 0, position + age * frame_size] = value
            channel_start += rows * columns


def copy_images(layout: ObservationLayout, episode: EpisodeState, numbers: K.Array, start: int) -> None:
    """Copy the observation's images into a step's outputs, from the column `start` on."""
    for k in K.loop(layout.pixels):
        numbers[K.index(), 0, start + k] = episode.observation[K.index(), 0, k]
