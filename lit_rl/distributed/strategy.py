"""Lightning's DDP strategy, for use within a `ProcessGroupContext`."""

from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy


class PreinitializedDDPStrategy(DDPStrategy):
    """DDP for ranks that are already running. `LightningEnvironment` reads `LOCAL_RANK` and `NODE_RANK`."""

    launcher = None  # Lightning's changes torch's thread count, even if it starts no process

    def __init__(self) -> None:
        super().__init__(cluster_environment=LightningEnvironment())
