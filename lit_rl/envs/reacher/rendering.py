"""Renders Reacher's first few arms in perspective. A goal is green while the hand is inside it."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from lit_rl.envs.canvas import BLUE, GREEN, HEIGHT, ORANGE, SHADOW, WHITE, WIDTH, Canvas
from lit_rl.envs.reacher import physics
from lit_rl.envs.reacher.geometry import get_local_axes

MAX_ARMS, SPACING, FLOOR, PLATFORM_RADIUS = 3, 21.5, -14.5, 10.0
PITCH = np.radians(24)
LINK_RADIUS = 0.5
CIRCLE = np.array([(np.sin(angle), 0, np.cos(angle)) for angle in np.linspace(0, 2 * np.pi, 65)])


def render_frame(arms: np.ndarray, goal_size: float) -> np.ndarray:
    arms = arms[:MAX_ARMS]
    canvas = Canvas(_render_background(len(arms), float(arms[0, physics.GOAL + 1])))
    # Each arm's shoulder, elbow, hand and goal, then their shadows.
    elbows, hands = (_get_link_ends(arms, link) for link in (physics.UPPER, physics.LOWER))
    goals = arms[:, physics.GOAL : physics.GOAL + 3]
    points = (
        np.stack([np.zeros_like(goals), elbows, hands, goals], 1)
        + _get_shoulder_positions(len(arms))[:, None]
    )
    points = np.concatenate([points, points * (1, 0, 1) + (0, FLOOR, 0)], 1)
    all_pixels, all_scales = _project(len(arms), points.reshape(-1, 3))
    shapes: list[tuple[float, Callable[[], None]]] = []  # keyed by scale: larger is nearer
    for (pixels, shadow_pixels), (scale, shadow_scale), is_in_goal in zip(
        all_pixels.reshape(-1, 2, 4, 2).tolist(),  # Python floats are faster than NumPy scalars
        all_scales.reshape(-1, 2, 4).tolist(),
        np.linalg.norm(hands - goals, axis=1) < goal_size / 2 + physics.HAND_RADIUS,
        strict=True,
    ):
        canvas.draw_line(shadow_pixels[:3], 2 * LINK_RADIUS * shadow_scale[1], SHADOW)
        shadow_radius = shadow_scale[3] * goal_size / 2
        canvas.draw_ellipse(shadow_pixels[3], shadow_radius, shadow_radius * np.sin(PITCH), SHADOW)
        for start in (0, 1):
            end_scales = scale[start : start + 2]
            draw_link = partial(
                canvas.draw_cylinder,
                pixels[start],
                pixels[start + 1],
                LINK_RADIUS * sum(end_scales) / 2,
                WHITE,
            )
            shapes.append((min(end_scales) - 1e-6, draw_link))
        radii = 0.9, 0.7, physics.HAND_RADIUS, goal_size / 2
        colors = WHITE, WHITE, BLUE, (*(GREEN if is_in_goal else ORANGE), 135)
        for center, point_scale, radius, color in zip(pixels, scale, radii, colors, strict=True):
            draw_sphere = partial(canvas.draw_sphere, center, point_scale * radius, color)
            shapes.append((point_scale * (1 + radius / 200), draw_sphere))
    for _, draw_shape in sorted(shapes, key=lambda shape: shape[0]):
        draw_shape()
    return canvas.to_array()


def _get_link_ends(arms: np.ndarray, link: int) -> np.ndarray:
    """The end of `link` that is farther from the shoulder, relative to the shoulder."""
    states = arms[:, link * physics.LINK_SIZE :]
    rotations = states[:, physics.ROTATION : physics.ROTATION + 4].tolist()
    axes = np.array([get_local_axes.py_func(rotation)[1] for rotation in rotations])
    return states[:, physics.ORIGIN : physics.ORIGIN + 3] + physics.HALF_LENGTH * axes


def _get_shoulder_positions(arm_count: int) -> np.ndarray:
    return np.outer(np.arange(arm_count) - (arm_count - 1) / 2, (SPACING, 0, 0))


def _project(arm_count: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's pixel coordinates and scale (pixels per unit). Camera distance depends on `arm_count`."""
    distance = (76.0, 76.0, 100.0)[arm_count - 1]
    x, y, z = (points - (0, -7.5, 0)).T
    up, depth = y * np.cos(PITCH) + z * np.sin(PITCH), z * np.cos(PITCH) - y * np.sin(PITCH)
    scale = 1050 / (distance + depth)
    return np.column_stack([WIDTH / 2 + scale * x, 0.47 * HEIGHT - scale * up]), scale


@cache
def _render_background(arm_count: int, goal_height: float) -> Canvas:
    canvas, project = Canvas(), partial(_project, arm_count)
    for shoulder in _get_shoulder_positions(arm_count):
        floor_center = shoulder + np.array([0, FLOOR, 0])
        canvas.draw_polygon(project(floor_center + PLATFORM_RADIUS * CIRCLE)[0], (36, 50, 78))
        for radius in (4, physics.GOAL_ORBIT_RADIUS, PLATFORM_RADIUS):
            canvas.draw_line(project(floor_center + radius * CIRCLE)[0], 1, (58, 77, 114))
        canvas.draw_line(project(np.array([floor_center, shoulder]))[0], 1, (*WHITE, 40))
        orbit = shoulder + np.array([0, goal_height, 0]) + physics.GOAL_ORBIT_RADIUS * CIRCLE
        canvas.draw_line(project(orbit)[0], 1, (*WHITE, 55))
    return canvas
