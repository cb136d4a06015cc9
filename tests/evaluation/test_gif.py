from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from lit_rl.envs.canvas import BACKGROUND, BLUE, SHADOW, WHITE, Canvas
from lit_rl.evaluation.gif import write_gif


def write_and_read(frames):
    write_gif(iter(frames), 25, Path("video.gif"))
    with Image.open("video.gif") as video:
        assert (video.info["loop"], video.info["duration"]) == (0, 40)
        return np.array([np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(video)])


def test_moving_object_leaves_no_trail_even_if_the_array_is_reused():
    def generate_frames():
        frame = np.empty((40, 60, 3), np.uint8)
        for x in (*range(0, 50, 3), 48, 48):
            frame[:] = BACKGROUND
            frame[10:20, x : x + 10] = np.add(BACKGROUND, np.arange(1, 101).reshape(10, 10, 1))
            yield frame

    expected = np.array([frame.copy() for frame in generate_frames()])
    video, is_background = write_and_read(generate_frames()), (expected == BACKGROUND).all(-1)
    assert (video[is_background] == BACKGROUND).all() and np.abs(video - expected).max() < 16


def test_frames_with_many_colors_or_another_size_are_approximated():
    noise = np.random.default_rng(0).integers(256, size=(64, 80, 3), dtype=np.uint8)
    video = write_and_read([noise, ~noise, np.full((10, 10, 3), 200, np.uint8)])
    assert np.abs(video - [noise, ~noise, np.full_like(noise, 200)]).mean((1, 2, 3)).max() < 16


def test_drawing_regions_equals_drawing_the_whole_canvas():
    background = Canvas()
    background.draw_polygon([(0, 0), (700, 50), (300, 350)], BLUE)
    canvas = Canvas(background)
    for x, y in np.random.default_rng(0).integers((-30, -30), (750, 390), size=(40, 2)):
        canvas.draw_line([(x, y), (x + 30, y + 20)], 7, (*WHITE, 100))
        canvas.draw_ellipse((x, y), 20, 5, SHADOW)
        canvas.draw_sphere((x + 30, y), 9, BLUE)
    assert (canvas.to_array() != Canvas(canvas).to_array()).any(-1).sum() < 20  # Pillow's rounding
