"""Shows a run's progress: one live line on a terminal, plain lines when piped."""

import math
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.progress_bar import ProgressBar as Bar
from rich.table import Table
from rich.text import Text

from lit_rl.algorithms.base import Agent
from lit_rl.envs import Environment
from lit_rl.progress import Episode, Progress
from lit_rl.training.hooks import RLCallback
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.console import StatusConsole

COMPILE_MESSAGE = "Compiling the update, which can take a minute the first time"
LIVE_REFRESH_SECONDS, PIPED_REFRESH_SECONDS = 0.25, 5.0
SPEED_WINDOW_SECONDS = 5.0  # for throughput and ETA, since a schedule may change the update-to-data ratio


class Display(RLCallback, ProgressBar):
    """A progress bar, preceded by a line with the device, precision, compile mode and run directory.

    Lightning's `RichProgressBar` counts the batches of an epoch, which says nothing about an RL run's limits.

    `max_episodes`, `max_steps` and `stop_when_solved` only affect the ETA. With `compile`, piped output gets
    a notice that compilation has started.
    """

    def __init__(
        self,
        env: Environment,
        run_dir: str | Path | None = None,
        *,
        max_episodes: int | None = None,
        max_steps: int | None = None,
        stop_when_solved: bool = False,
        compile: bool | str = False,
    ) -> None:
        super().__init__()
        self.score_rule, self.run_dir, self.compile = env.score_rule, run_dir, compile
        self.max_episodes, self.max_steps = max_episodes, max_steps
        self.may_stop_early = stop_when_solved and self.score_rule.solved_score is not None
        self._enabled = True
        self._console, self._spinner = StatusConsole(), ExitStack()
        self._last_episode: Episode | None = None
        self._history: deque[tuple[float, int]] = deque()

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_compile_start(self, trainer: Trainer, agent: Agent) -> None:
        if self._enabled:
            if self.compile and not self._console.is_live:
                self._console.print_line(COMPILE_MESSAGE)
            self._spinner.enter_context(self._console.show_spinner(COMPILE_MESSAGE))

    def on_compile_end(self, trainer: Trainer, agent: Agent) -> None:
        self._spinner.close()
        if self._enabled:
            device = agent.device.type + (f" ({trainer.world_size} ranks)" if trainer.world_size > 1 else "")
            mode = "compiled" if get_training_loop(trainer).is_compiled else "eager"
            destination = "" if self.run_dir is None else f", into {self.run_dir}"
            self._console.print_line(f"Training on {device}, {trainer.precision}, {mode}{destination}")
        self._iteration_count, self._history = 0, deque([(time.monotonic(), agent.progress.steps)])

    def on_train_batch_start(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        self._iteration_count += 1
        if self._iteration_count == 2:  # the first may include compiling the environment
            self._history = deque([(time.monotonic(), agent.progress.steps)])

    def on_episode_end(self, trainer: Trainer, agent: Agent, episode: Episode) -> None:
        self._last_episode = episode

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        interval = LIVE_REFRESH_SECONDS if self._console.is_live else PIPED_REFRESH_SECONDS
        if self._iteration_count > 1 and time.monotonic() - self._history[-1][0] >= interval:
            self._refresh(agent.progress)

    def on_train_end(self, trainer: Trainer, agent: Agent) -> None:
        self._refresh(agent.progress, finished=True)
        self._console.close()

    def on_exception(self, *_: Any) -> None:
        self._spinner.close()
        self._console.close()

    def _refresh(self, progress: Progress, finished: bool = False) -> None:
        now = time.monotonic()
        while len(self._history) > 1 and now - self._history[1][0] >= SPEED_WINDOW_SECONDS:
            self._history.popleft()
        start_time, start_steps = self._history[0]
        self._history.append((now, progress.steps))
        if not self._enabled:
            return
        speed, total = (
            (progress.steps - start_steps) / max(now - start_time, 1e-9),
            self._estimate_total_steps(),
        )
        fields = [f"episode {progress.episodes}"]
        if self._last_episode is not None:
            mean = f"{self.score_rule.name} {self._last_episode.rolling_mean:.2f}"
            if progress.elo is None:
                fields += [f"score {self._last_episode.score:.2f}", mean]
            else:
                fields += [mean, f"Elo {progress.elo:.0f}"]
        if progress.evaluation is not None:
            fields.append(f"evaluation {progress.evaluation:.2f}")
        fields.append(f"{speed:,.0f} steps/s")
        if total is not None and speed > 0 and not finished:
            steps_left = max(total - progress.steps, 0)
            minutes, seconds = divmod(math.ceil(steps_left / speed), 60)
            fields.append(f"{minutes}:{seconds:02} left")
        line, row = "  ".join(fields), Table.grid(padding=(0, 1))
        row.add_row(Bar(total, progress.steps, width=12), Text(line))
        self._console.show(line, row)

    def _estimate_total_steps(self) -> float | None:
        """The expected final step: the run's limit, or the first full score window if it may stop there."""
        step_limits: list[float] = [] if self.max_steps is None else [self.max_steps]
        if (episode := self._last_episode) is not None:
            episodes = [] if self.max_episodes is None else [self.max_episodes]
            if self.may_stop_early and episode.episode <= self.score_rule.window:
                episodes.append(self.score_rule.window)
            step_limits += [count * episode.steps / episode.episode for count in episodes]
        return min(step_limits, default=None)
