"""Unity players and the Editor, behind the `Environment` interface.

`env` steps one `worker` per player. A `slot_allocator` assigns slots to the agents of the worker's `session`,
and `arenas` keeps the agents of an arena in adjacent slots. A session uses the `api4` or `communicator_v1`
protocol over a `connection`, which consists of a `server` and a `process`.
"""

from lit_rl.envs.unity.env import Unity

__all__ = ["Unity"]
