"""Rewards, terminations and observations, as the scripts of Udacity's Tennis compute them."""

import math
from typing import Any

import numpy as np

from lit_rl.envs.tennis.physics import (
    BALL,
    BALL_RADIUS,
    CONTACT_OFFSET,
    CONTACTS_SHAPE,
    LEFT,
    RIGHT,
    SIDE,
    VX,
    VY,
    X,
    Y,
    substep,
)
from lit_rl.utils.jit import kernel

NO_RACKET = -1
SUBSTEPS = 5
EPISODE_LENGTH = 1001  # Unity's limit of 1,000 ends an episode one step late
FRAME_SIZE, FRAMES = 8, 3
CROSSING_REWARD, FAULT_REWARD = 0.1, -0.01
SERVE_HEIGHT, FLOOR, WALL = 6.0, -3.25, 12.27
NET_HALF_WIDTH, NET_TOP, TRIGGER_TOP = 0.05, -1.0, 9.0

COURT = np.dtype(
    [
        ("bodies", "f8", (3, 4)),
        ("next_serve", "f8"),  # sampled in advance, since a point may end within a step
        ("length", "i8"),
        ("credited", "i8"),  # the last hitter according to the Unity scene
        ("hitter", "i8"),  # the actual last hitter
        ("loser", "i8"),  # of the most recent point, by the rules of real tennis
        ("touching", "u1", (2,)),
        ("in_trigger", "?"),
    ],
    align=True,
)
Court = Any  # a record of COURT


@kernel
def step_courts(
    courts: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> bool:
    """Steps each court. The other arrays have two rows per court. Returns whether any episode ended."""
    contacts, any_done = np.empty(CONTACTS_SHAPE), False
    for index in range(len(courts)):
        court, rows, point_over = courts[index], slice(2 * index, 2 * index + 2), False
        rewards[rows] = 0
        for _ in range(SUBSTEPS):  # substeps continue after a point ends
            x, y = court["bodies"][BALL, X], court["bodies"][BALL, Y]
            touching = substep(court["bodies"], actions[rows], contacts)
            _handle_net_crossing(court, x, y, rewards[rows])
            for racket in (LEFT, RIGHT):
                if touching[racket] and not court["touching"][racket]:
                    court["credited"] = court["hitter"] = racket
                court["touching"][racket] = touching[racket]
            point_over |= _handle_fault(court, x, y, rewards[rows])
        court["length"] += 1
        terminated[rows] = point_over
        truncated[rows] = not point_over and court["length"] >= EPISODE_LENGTH
        any_done |= point_over or truncated[2 * index]
    return any_done


@kernel
def _handle_net_crossing(court: Court, x: float, y: float, rewards: np.ndarray) -> None:
    """Rewards the ball's exit from the trigger above the net, on either side. (x, y) precedes the substep."""
    inside = math.hypot(x, max(NET_TOP - y, y - TRIGGER_TOP, 0.0)) < BALL_RADIUS
    leaving = abs(court["bodies"][BALL, X]) >= BALL_RADIUS + CONTACT_OFFSET if inside else court["in_trigger"]
    court["in_trigger"] = inside and not leaving
    if leaving:
        rewards[LEFT if court["credited"] == LEFT else RIGHT] += CROSSING_REWARD
        court["credited"] = LEFT  # regardless of the hitter: a bug in the Unity scene's script


@kernel
def _handle_fault(court: Court, x: float, y: float, rewards: np.ndarray) -> bool:
    """Ends the point if the ball touches the floor, a wall or the net."""
    net_distance = math.hypot(max(abs(x) - NET_HALF_WIDTH, 0.0), max(y - NET_TOP, 0.0))
    contact_distance, half = BALL_RADIUS + CONTACT_OFFSET, LEFT if x < 0 else RIGHT
    if y - FLOOR < contact_distance:
        penalized = court["loser"] = half
    elif min(WALL - abs(x), net_distance) < contact_distance:
        penalized = LEFT if court["credited"] == LEFT else RIGHT
        court["loser"] = half if court["hitter"] == NO_RACKET else court["hitter"]
    else:
        return False
    rewards[penalized] += FAULT_REWARD
    rewards[1 - penalized] = 0
    _serve(court)
    return True


@kernel
def _serve(court: Court) -> None:
    ball = court["bodies"][BALL]
    ball[X], ball[Y], ball[VX], ball[VY] = court["next_serve"], SERVE_HEIGHT, 0.0, 0.0
    court["credited"] = court["hitter"] = NO_RACKET


@kernel
def serve_all(courts: np.ndarray) -> None:
    for index in range(len(courts)):
        _serve(courts[index])


@kernel
def push_frames(courts: np.ndarray, obs: np.ndarray) -> None:
    """Drop each racket's oldest frame and append the current one, mirrored so that the net is at +x."""
    newest_start = FRAME_SIZE * (FRAMES - 1)
    for row in range(len(obs)):
        bodies, side = courts[row // 2]["bodies"], SIDE[row % 2]
        racket, ball = bodies[row % 2], bodies[BALL]
        for index in range(newest_start):
            obs[row, index] = obs[row, index + FRAME_SIZE]
        velocity = side * racket[VX], racket[VY]
        # The last two were meant for the ball's velocity, but Udacity's build repeats the racket's.
        frame = (side * racket[X], racket[Y], *velocity, side * ball[X], ball[Y], *velocity)
        for index in range(FRAME_SIZE):
            obs[row, newest_start + index] = frame[index]
