"""One short LightningModule per algorithm, which defines only its losses and update.

The names are imported on first use, since loading a stored policy needs this package but not Lightning.
"""

from typing import TYPE_CHECKING

from lit_rl.utils.imports import make_lazy_exports

if TYPE_CHECKING:
    from lit_rl.algorithms.base import Agent as Agent
    from lit_rl.algorithms.d4pg import D4PG as D4PG
    from lit_rl.algorithms.ddpg import DDPG as DDPG
    from lit_rl.algorithms.maddpg import MADDPG as MADDPG
    from lit_rl.algorithms.mappo import MAPPO as MAPPO
    from lit_rl.algorithms.off_policy import OffPolicy as OffPolicy
    from lit_rl.algorithms.on_policy import OnPolicy as OnPolicy
    from lit_rl.algorithms.ppo import PPO as PPO
    from lit_rl.algorithms.sac import SAC as SAC
    from lit_rl.algorithms.td3 import TD3 as TD3
    from lit_rl.data.batch import Batch as Batch
    from lit_rl.data.batch import RolloutBatch as RolloutBatch
    from lit_rl.optim.adam import Adam as Adam

_MODULES = {
    "Agent": "algorithms.base",
    "D4PG": "algorithms.d4pg",
    "DDPG": "algorithms.ddpg",
    "MADDPG": "algorithms.maddpg",
    "MAPPO": "algorithms.mappo",
    "OffPolicy": "algorithms.off_policy",
    "OnPolicy": "algorithms.on_policy",
    "PPO": "algorithms.ppo",
    "SAC": "algorithms.sac",
    "TD3": "algorithms.td3",
    "Batch": "data.batch",
    "RolloutBatch": "data.batch",
    "Adam": "optim.adam",
}
__all__ = [*_MODULES]
__getattr__, __dir__ = make_lazy_exports(globals(), _MODULES)
