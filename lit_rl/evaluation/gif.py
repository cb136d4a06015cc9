"""Writes an animated GIF in which each frame stores only the pixels that changed."""

from collections.abc import Iterator
from itertools import accumulate, batched, chain
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

# A quantized background would differ slightly from frame to frame, so that moving objects would leave trails.
MAX_BACKGROUND_COLORS = 32
FRAMES_PER_PALETTE = 10  # quantizing has a fixed cost
TRANSPARENT_INDEX = 255
KEEP_PREVIOUS_FRAME = 1  # a GIF disposal method
CHANNEL_WEIGHTS = np.array([1 << 16, 1 << 8, 1], np.int32)


def write_gif(frames: Iterator[np.ndarray], fps: float, path: Path) -> None:
    """Each frame is a contiguous `[height, width, 3]` uint8 array."""
    height, width, _ = (first := next(frames)).shape
    background_colors = _find_background_colors(first)
    options = {
        "duration": max(10 * round(100 / fps), 20),  # in ms; browsers slow down shorter durations
        "transparency": TRANSPARENT_INDEX,
        "disposal": KEEP_PREVIOUS_FRAME,
        "include_color_table": True,
    }
    with path.open("wb") as file:
        file.writelines(GifImagePlugin.getheader(Image.new("P", (width, height)), info={"loop": 0})[0])
        for changes in batched(_find_changes(first, frames), FRAMES_PER_PALETTE):
            positions, pixels = zip(*changes, strict=True)
            indices, palette = _quantize_pixels(np.concatenate(pixels), background_colors)
            frame_indices = np.split(indices, list(accumulate(map(len, pixels[:-1]))))
            for frame_positions, color_indices in zip(positions, frame_indices, strict=True):
                patch, offset = _build_patch(frame_positions, color_indices, width)
                patch.putpalette(palette)
                file.writelines(GifImagePlugin.getdata(patch, offset, **options))
        file.write(b";")


def _find_background_colors(frame: np.ndarray) -> np.ndarray:
    """The most frequent colors, sorted."""
    pixels = frame.reshape(-1, 3)
    _, indices, counts = np.unique(pixels @ CHANNEL_WEIGHTS, return_index=True, return_counts=True)
    return pixels[indices[np.sort(counts.argsort()[-MAX_BACKGROUND_COLORS:])]]


def _find_changes(first: np.ndarray, frames: Iterator[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the flat positions and the colors of the pixels that differ from the previous frame."""
    previous = ~first  # so that every pixel differs
    for frame in chain([first], frames):
        if frame.shape != first.shape:
            frame = np.asarray(Image.fromarray(frame).resize(first.shape[1::-1]))
        differs = (frame != previous).ravel()
        differs[0] |= not differs.any()  # a frame cannot be empty
        positions = np.flatnonzero((differs[:-2] | differs[1:-1] | differs[2:])[::3])  # faster than `any`
        previous[:] = frame  # an environment may reuse its array
        yield positions, frame.reshape(-1, 3).take(positions, 0)


def _build_patch(
    positions: np.ndarray, color_indices: np.ndarray, width: int
) -> tuple[Image.Image, tuple[int, int]]:
    """The bounding box of `positions`, in which other pixels are transparent, and its offset."""
    rows, columns = np.divmod(positions, width)
    top, left = int(rows[0]), int(columns.min())
    indices = np.full((rows[-1] + 1 - top, columns.max() + 1 - left), TRANSPARENT_INDEX, np.uint8)
    indices[rows - top, columns - left] = color_indices
    return Image.fromarray(indices), (left, top)


def _quantize_pixels(pixels: np.ndarray, background_colors: np.ndarray) -> tuple[np.ndarray, bytes]:
    """Each pixel's index in a palette that starts with `background_colors`, and that palette."""
    keys, background_keys = pixels @ CHANNEL_WEIGHTS, background_colors @ CHANNEL_WEIGHTS
    background_indices = background_keys[:-1].searchsorted(keys)
    color_count = TRANSPARENT_INDEX - len(background_colors)
    quantized = Image.fromarray(pixels[None]).quantize(color_count, Image.Quantize.FASTOCTREE)
    indices = np.where(
        background_keys[background_indices] == keys,
        background_indices,
        np.asarray(quantized)[0] + len(background_colors),
    )
    palette = background_colors.tobytes() + bytes(quantized.getpalette() or ())[: 3 * color_count]
    return indices, palette.ljust(3 * 256, b"\0")
