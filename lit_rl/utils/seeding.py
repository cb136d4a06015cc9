"""Derives independent RNG seeds from one seed, and seeds the global generators."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from gymnasium.utils import seeding as gymnasium_seeding


def derive_env_seed(seed: int, rank: int, steps: int) -> int:
    """Seed for the first reset. It depends on `steps`, so a resumed run does not repeat early episodes."""
    return derive_seed(seed, f"env after {steps}" if steps else "env", rank)


def derive_seed(seed: int, label: str, rank: int = 0) -> int:
    """Seed for the RNG named `label` on `rank`. Different labels, ranks and seeds give independent RNGs."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(label.encode()), rank))
    return int(sequence.generate_state(1)[0])


def seed_global_generators(seed: int | None, include_torch: bool = False) -> None:
    """Many environments sample from the global generators and ignore the seed passed to `reset`."""
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
        if include_torch and (torch := sys.modules.get("torch")):
            torch.default_generator.manual_seed(seed)


@contextmanager
def seed_temporarily(seed: int, include_torch: bool = True) -> Iterator[None]:
    """Seeds `random`, `np.random` and torch's CPU generator, and restores their states on exit.

    Inside the context, an unseeded Gymnasium space or environment samples from `np.random` instead of using
    OS entropy.
    """

    def make_generator(seed: int | None = None) -> tuple[np.random.Generator, int]:
        return (np.random.Generator(np.random.get_bit_generator()), -1) if seed is None else original(seed)

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if include_torch and (torch := sys.modules.get("torch")):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(setattr, gymnasium_seeding, "np_random", original := gymnasium_seeding.np_random)
        gymnasium_seeding.np_random = make_generator
        seed_global_generators(seed, include_torch)
        yield
