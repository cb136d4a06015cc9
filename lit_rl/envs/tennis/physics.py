"""The physics of Tennis's ball and rackets, as Unity computes it. `docs/tennis.md` describes the model.

`bodies` has a row for each racket and one for the ball, each with its position and velocity in the plane.
"""

import math

import numpy as np

from lit_rl.utils.jit import kernel

LEFT, RIGHT, BALL = 0, 1, 2
X, Y, VX, VY = 0, 1, 2, 3
SIDE = (1.0, -1.0)  # the direction of the net, from each racket

DT = 0.02
SOLVER_ITERATIONS = 12
GRAVITY = 9.81
CONTACT_OFFSET = 0.02
BAUMGARTE_FACTOR = 0.8  # the fraction of a penetration that one substep corrects
BOUNCE_THRESHOLD = 2.0

BALL_RADIUS, BALL_MASS, BALL_MAX_SPEED = 0.5, 0.75, 9.0
RACKET_MASS, RUN_SPEED, JUMP_SPEED, MAX_JUMP_Y = 4.0, 30.0, 7.0, -1.5
TILT_COS, TILT_SIN = math.cos(math.radians(55)), math.sin(math.radians(55))
HALF_THICKNESS, HALF_LENGTH, BOX_OFFSET = 0.55, 0.9375, 0.5
# The limits on a racket's position: on the floor, against its wall, and where the script stops it.
MIN_Y, MAX_NET_DISTANCE, MIN_NET_DISTANCE = -1.852162, 10.899790, 1.0

# A contact pushes a racket along its normal. A ball contact also pushes the ball the opposite way.
RACKET, WITH_BALL, NORMAL_X, NORMAL_Y, BIASED_TARGET, FINAL_TARGET, IMPULSE = range(7)
CONTACTS_SHAPE = (6, 7)  # each racket may touch the ball, the floor and its wall


@kernel
def substep(bodies: np.ndarray, actions: np.ndarray, contacts: np.ndarray) -> tuple[bool, bool]:
    """Advance by `DT`. Returns whether each racket touched the ball. `contacts` is scratch space."""
    _apply_actions(bodies, actions)
    contact_count, touched_left = _find_contacts(bodies, LEFT, contacts, 0)
    contact_count, touched_right = _find_contacts(bodies, RIGHT, contacts, contact_count)
    _solve_contacts(bodies, contacts[:contact_count], BIASED_TARGET)
    for body in bodies:
        body[X] += DT * body[VX]
        body[Y] += DT * body[VY]
    _solve_contacts(
        bodies, contacts[:contact_count], FINAL_TARGET
    )  # removes the bias velocity of the penetration correction
    return touched_left, touched_right


@kernel
def _apply_actions(bodies: np.ndarray, actions: np.ndarray) -> None:
    """Applies the actions and limits as the Unity scene's scripts do, and then gravity."""
    for racket in (LEFT, RIGHT):
        body, side = bodies[racket], SIDE[racket]
        if actions[racket, 1] > 0.5 and body[Y] < MAX_JUMP_Y:
            body[VY] = JUMP_SPEED
        body[VX] = RUN_SPEED * side * _clip(actions[racket, 0], 1.0)
        body[X] = side * min(side * body[X], -MIN_NET_DISTANCE)
    for axis in (VX, VY):
        bodies[BALL, axis] = _clip(bodies[BALL, axis], BALL_MAX_SPEED)
    for body in bodies:
        body[VY] -= GRAVITY * DT


@kernel
def _find_contacts(
    bodies: np.ndarray, racket: int, contacts: np.ndarray, contact_count: int
) -> tuple[int, bool]:
    """Append the racket's contacts. Returns the new contact count, and whether it touches the ball."""
    body, side = bodies[racket], SIDE[racket]
    ball_separation, to_ball_x, to_ball_y = _compute_ball_separation(
        side * (bodies[BALL, X] - body[X]), bodies[BALL, Y] - body[Y]
    )
    for separation, normal_x, normal_y, with_ball in (
        (ball_separation, -side * to_ball_x, -to_ball_y, True),
        (body[Y] - MIN_Y, 0.0, 1.0, False),
        (side * body[X] + MAX_NET_DISTANCE, side, 0.0, False),
    ):
        if separation >= CONTACT_OFFSET:
            continue
        contact = contacts[contact_count]
        contact_count += 1
        contact[RACKET], contact[WITH_BALL], contact[IMPULSE] = racket, with_ball, 0.0
        contact[NORMAL_X], contact[NORMAL_Y] = normal_x, normal_y
        closing_speed = -_get_separating_speed(bodies, contact)
        if with_ball and closing_speed > max(BOUNCE_THRESHOLD, separation / DT):
            contact[BIASED_TARGET] = contact[FINAL_TARGET] = closing_speed
        else:
            contact[BIASED_TARGET] = -BAUMGARTE_FACTOR * separation / DT
            contact[FINAL_TARGET] = min(contact[BIASED_TARGET], 0.0)
    return contact_count, ball_separation < CONTACT_OFFSET


@kernel
def _compute_ball_separation(x: float, y: float) -> tuple[float, float, float]:
    """Signed distance and direction from the left racket's box to a ball at relative position (x, y)."""
    local_x, local_y = TILT_COS * x + TILT_SIN * y + BOX_OFFSET, TILT_COS * y - TILT_SIN * x
    excess_x, excess_y = abs(local_x) - HALF_THICKNESS, abs(local_y) - HALF_LENGTH
    if excess_x > 0 and excess_y > 0:  # nearest to a corner
        distance = math.hypot(excess_x, excess_y)
        direction_x, direction_y = excess_x / distance, excess_y / distance
    elif excess_x > excess_y:  # nearest to a face, from outside or inside
        distance, direction_x, direction_y = excess_x, 1.0, 0.0
    else:
        distance, direction_x, direction_y = excess_y, 0.0, 1.0
    local_x, local_y = math.copysign(direction_x, local_x), math.copysign(direction_y, local_y)
    return (
        distance - BALL_RADIUS,
        TILT_COS * local_x - TILT_SIN * local_y,
        TILT_SIN * local_x + TILT_COS * local_y,
    )


@kernel
def _solve_contacts(bodies: np.ndarray, contacts: np.ndarray, target: int) -> None:
    for _ in range(SOLVER_ITERATIONS):
        for contact in contacts:
            racket, ball_inverse_mass = int(contact[RACKET]), contact[WITH_BALL] / BALL_MASS
            impulse = (contact[target] - _get_separating_speed(bodies, contact)) / (
                1 / RACKET_MASS + ball_inverse_mass
            )
            impulse = max(impulse, -contact[IMPULSE])  # a contact never pulls
            contact[IMPULSE] += impulse
            for axis, normal in ((VX, contact[NORMAL_X]), (VY, contact[NORMAL_Y])):
                bodies[racket, axis] += impulse * normal / RACKET_MASS
                bodies[BALL, axis] -= impulse * normal * ball_inverse_mass


@kernel
def _get_separating_speed(bodies: np.ndarray, contact: np.ndarray) -> float:
    racket = int(contact[RACKET])
    vx = bodies[racket, VX] - contact[WITH_BALL] * bodies[BALL, VX]
    vy = bodies[racket, VY] - contact[WITH_BALL] * bodies[BALL, VY]
    return contact[NORMAL_X] * vx + contact[NORMAL_Y] * vy


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
