"""Callbacks, one per file, installed as `lit_rl.callbacks`. `RLCallback` declares lit_rl's hooks."""

from lit_rl.callbacks.best_checkpoint import BestCheckpoint
from lit_rl.callbacks.collector import Collector
from lit_rl.callbacks.episode_logger import Records
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.freeze_actor import HoldActor
from lit_rl.callbacks.gamma_schedule import HorizonGrowth
from lit_rl.callbacks.graceful_stop import GracefulStop
from lit_rl.callbacks.last_checkpoint import LastCheckpoint
from lit_rl.callbacks.learning_rate_decay import LearningRateDecay
from lit_rl.callbacks.metrics_logger import Statistics
from lit_rl.callbacks.noise_decay import NoiseDecay
from lit_rl.callbacks.progress_bar import Display
from lit_rl.callbacks.self_play import SelfPlay
from lit_rl.callbacks.soft_update import SoftUpdate
from lit_rl.callbacks.solve_detection import SolveDetection
from lit_rl.callbacks.weights_and_biases import WandB
from lit_rl.training.hooks import RLCallback

__all__ = [
    "BestCheckpoint",
    "Collector",
    "Display",
    "Evaluation",
    "GracefulStop",
    "HoldActor",
    "HorizonGrowth",
    "LastCheckpoint",
    "LearningRateDecay",
    "NoiseDecay",
    "RLCallback",
    "Records",
    "SelfPlay",
    "SoftUpdate",
    "SolveDetection",
    "Statistics",
    "WandB",
]
