"""Checkpoint save and resume cost, at ten times the usual replay capacity: python -m benchmarks.saving"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from lightning.pytorch import Trainer

import lit_rl
from lit_rl.callbacks import LastCheckpoint
from lit_rl.utils.markdown import format_table

TARGET = "benchmarks.saving.TimedCheckpoint"
SAVE_SECONDS: list[float] = []
RESTORE_SECONDS: list[float] = []
MEMORY_WHEN_FULL: list[int] = []


class TimedCheckpoint(LastCheckpoint):
    def _save(self, trainer: Trainer, agent: Any) -> str | None:
        start, error = time.perf_counter(), super()._save(trainer, agent)
        SAVE_SECONDS.append(time.perf_counter() - start)
        return error

    def _restore(self, *arguments: Any) -> None:
        start, _ = time.perf_counter(), super()._restore(*arguments)
        RESTORE_SECONDS.append(time.perf_counter() - start)

    def on_episode_end(self, trainer: Trainer, *_: Any) -> None:
        if len(trainer.datamodule.buffer) == trainer.datamodule.capacity:
            MEMORY_WHEN_FULL.append(psutil.Process().memory_info().rss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=float, default=1e7)
    capacity = int(parser.parse_args().capacity)
    with tempfile.TemporaryDirectory() as directory:
        limits = "max_episodes=null", "stop_when_solved=false", f"max_steps={capacity * 13 // 10}"
        callbacks = f"callbacks.last_checkpoint._target_={TARGET}", "callbacks.display=null"
        run = lit_rl.fit(
            "reacher.yaml", *limits, *callbacks, f"datamodule.capacity={capacity}", run_dir=directory
        )
        seconds, saves, memory = run.summary["seconds"], SAVE_SECONDS.copy(), MEMORY_WHEN_FULL.copy()
        size = sum(file.stat().st_size for file in Path(directory, "resume").iterdir())
        lit_rl.resume(run, allow=[TARGET], max_steps=run.summary["steps"] + 1)
    metrics = {
        "the run, s": f"{seconds:.0f}",
        "saving, fraction of the run": f"{sum(saves) / seconds:.1%}",
        "longest save, s": f"{max(saves):.1f}",
        "restoring, s": f"{RESTORE_SECONDS[0]:.1f}",
        "bytes saved per transition": f"{size / capacity:.1f}",
        "memory once full, GB": f"{memory[0] / 1e9:.2f}",
        "at the end, GB": f"{memory[-1] / 1e9:.2f}",
    }
    print(format_table([*metrics], [[*metrics.values()]]))


if __name__ == "__main__":
    from benchmarks import saving  # the module instance that `_target_` imports, not `__main__`

    saving.main()
