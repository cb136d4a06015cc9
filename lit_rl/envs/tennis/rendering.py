"""Renders a Tennis court from the side. Each racket is drawn as its collision box."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from lit_rl.envs.canvas import BLUE, HEIGHT, ORANGE, SHADOW, WHITE, WIDTH, Canvas
from lit_rl.envs.tennis import physics
from lit_rl.envs.tennis.rules import FLOOR, NET_TOP, WALL

SCALE = 27.0  # pixels per unit
YELLOW = (222, 240, 70)
GROUND, HALF_DEPTH = FLOOR - physics.BALL_RADIUS / 2, 0.7
_CIRCLE = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 40)])
OUTLINE = np.sign(_CIRCLE) * np.abs(_CIRCLE) ** 0.6  # a square with round corners
STRINGS = [np.array([(offset, -0.8), (offset, 0.8)]) for offset in (-0.38, 0, 0.38)]
STRINGS += [np.array([(-0.7, offset), (0.7, offset)]) for offset in (-0.5, -0.25, 0, 0.25, 0.5)]


def render_frame(bodies: np.ndarray, trail: Sequence[np.ndarray]) -> np.ndarray:
    """`trail` holds the ball's most recent positions, oldest first."""
    canvas, positions = Canvas(_render_background()), bodies[:, : physics.VX]
    for position, radius in zip(positions, (0.9, 0.9, physics.BALL_RADIUS), strict=True):
        canvas.draw_ellipse(_to_pixels(position[0], GROUND), SCALE * radius, 3, SHADOW)
    for racket, color in ((physics.LEFT, BLUE), (physics.RIGHT, ORANGE)):
        mirror = np.array([physics.SIDE[racket], 1])
        x_axis = mirror * (physics.TILT_COS, physics.TILT_SIN)
        y_axis = mirror * (-physics.TILT_SIN, physics.TILT_COS)
        center = positions[racket] - physics.BOX_OFFSET * x_axis
        canvas.draw_cylinder(
            _to_pixels(*center + physics.HALF_LENGTH * y_axis), _to_pixels(*center + 2 * y_axis), 3.5, WHITE
        )
        half_extents = np.array([physics.HALF_THICKNESS * x_axis, physics.HALF_LENGTH * y_axis])
        canvas.draw_polygon([_to_pixels(*point) for point in center + OUTLINE @ half_extents], color)
        canvas.draw_polygon(
            [_to_pixels(*point) for point in center + OUTLINE * (0.76, 0.86) @ half_extents],
            (17, 25, 43, 200),
        )
        for string in STRINGS:
            canvas.draw_line(
                [_to_pixels(*point) for point in center + string @ half_extents], 0.5, (*WHITE, 150)
            )
    for recency, position in enumerate(trail, 1):
        radius = SCALE * physics.BALL_RADIUS * recency / (len(trail) + 2)
        canvas.draw_ellipse(_to_pixels(*position), radius, radius, (*YELLOW, 12 * recency))
    canvas.draw_sphere(_to_pixels(*positions[physics.BALL]), SCALE * physics.BALL_RADIUS, YELLOW)
    return canvas.to_array()


def _to_pixels(x: float, y: float) -> np.ndarray:
    return np.array([WIDTH / 2 + SCALE * x, HEIGHT - 42 - SCALE * (y - GROUND)])


@cache
def _render_background() -> Canvas:
    canvas, far, near = Canvas(), GROUND + HALF_DEPTH, GROUND - HALF_DEPTH
    corners = [
        _to_pixels(*corner) for corner in ((-WALL, far), (WALL, far), (WALL + 0.7, near), (-WALL - 0.7, near))
    ]
    canvas.draw_polygon(corners, (34, 94, 84))
    canvas.draw_line([*corners, corners[0]], 1.5, (*WHITE, 170))
    for x in (-WALL / 2, 0, WALL / 2):
        canvas.draw_line([_to_pixels(x, far), _to_pixels(x * (1 + 0.7 / WALL), near)], 1, (*WHITE, 120))
    canvas.draw_cylinder(_to_pixels(0, GROUND), _to_pixels(0, NET_TOP), 2.5, WHITE)
    return canvas
