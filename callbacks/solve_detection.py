"""Early stopping at a reward threshold, like SB3's `StopTrainingOnRewardThreshold`."""

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.envs import Environment
from lit_rl.progress import Episode
from lit_rl.training.hooks import RLCallback


class SolveDetection(RLCallback):
    """Records when the task is solved. With `stop_when_solved`, this is early stopping.

    The task is solved at the last episode of the first full window whose mean reaches the reward threshold.
    """

    def __init__(self, env: Environment, *, stop_when_solved: bool = True) -> None:
        self.score_rule, self.stop_when_solved = env.score_rule, stop_when_solved

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        if self.stop_when_solved and agent.progress.solved_episode is not None:
            trainer.should_stop = True

    def on_episode_end(self, trainer: Trainer, agent: Agent, episode: Episode) -> None:
        progress, score_rule = agent.progress, self.score_rule
        if progress.solved_episode is not None or score_rule.solved_score is None:
            return
        if (
            progress.count_task_episodes(episode.episode) >= score_rule.window
            and episode.rolling_mean >= score_rule.solved_score
        ):
            progress.solved_episode, progress.solved_seconds = episode.episode, episode.seconds
            if self.stop_when_solved:
                trainer.should_stop = True
