"""Tracks a run in Weights & Biases."""

import logging
import os
import secrets
import shlex
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from pydantic import ValidationError

from lit_rl.algorithms.base import Agent
from lit_rl.configuration.instantiation import is_unity_env
from lit_rl.errors import InputError
from lit_rl.evaluation.video import play
from lit_rl.runs import run_directory
from lit_rl.runs.loading import EVALUATION_SECTIONS, list_untrusted_targets, read_shared_config
from lit_rl.training.hooks import RLCallback
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.environ import override_environment
from lit_rl.utils.signals import get_stop_signal
from lit_rl.utils.state_dict import Stateful

log = logging.getLogger("lit_rl")

INIT_TIMEOUT, FINISH_TIMEOUT, INTERRUPT_TIMEOUT = 30.0, 120.0, 3.0  # seconds
VIDEO_STEPS = 100
POLICY_FILES = (run_directory.CONFIG, run_directory.BEST, *run_directory.NETWORKS.values())
SETTINGS_FIELDS = {"project": "project", "tags": "run_tags"}  # the keys that `wandb.Settings` validates


class WandB(Stateful, RLCallback):
    """Adds Lightning's `WandbLogger` on rank 0 for experiment tracking, and uploads the results at the end.

    Args:
        run_config: The run's config. Its `wandb` section has `mode` and other arguments of `wandb.init`.
    """

    state_attributes = ("_id",)

    def __init__(self, run_dir: str | Path, run_config: Mapping[str, Any]) -> None:
        self.run, self.config = run_directory.Run(Path(run_dir)), run_config
        self._options = {name: value for name, value in run_config["wandb"].items() if value is not None}
        self._id = os.environ.get("WANDB_RUN_ID") or secrets.token_hex(4)  # a W&B sweep agent sets it
        self._wandb_run: Any = None
        if self._options["mode"] == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it would connect even in offline mode
        import wandb

        for key, field in SETTINGS_FIELDS.items():  # a failure in `wandb.init` would disable tracking
            try:
                wandb.Settings(**{field: self._options.get(key)})  # type: ignore[arg-type]
            except (ValueError, wandb.Error) as error:
                reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise InputError(f"wandb.{key} is invalid: {reason}") from None
        is_online = self._options["mode"] == "online"
        if is_online and wandb.run is None and not wandb.login(verify=False, prompt=False):
            raise InputError(
                "wandb.mode=online needs an API key. Run `wandb login`, set WANDB_API_KEY, or use "
                "wandb.mode=offline."
            )

    def on_fit_start(self, trainer: Trainer, agent: Agent) -> None:
        if self._options["mode"] == "disabled" or not trainer.is_global_zero:
            return
        errors = []
        for mode in (self._options["mode"], "offline"):
            try:
                self._wandb_run = self._init_run(mode)
                break
            except Exception as error:  # training continues without tracking
                errors.append(error)
        if self._wandb_run is None:
            log.warning("W&B failed to start, so the run is not tracked: %s", errors[0])
            return
        if errors:
            self._log_sync_command(
                f"W&B failed to start, so the run is tracked offline: {errors[0]}", "wandb"
            )
        trainer.loggers = [*trainer.loggers, _StepAxisLogger(experiment=self._wandb_run)]

    def teardown(self, trainer: Trainer, agent: Agent, stage: str) -> None:
        """Runs after `on_fit_end`, where the summary and the plot are written."""
        self._finish(agent, exit_code=0, interrupted=get_training_loop(trainer).stop_signal is not None)

    def on_exception(self, trainer: Trainer, agent: Agent, exception: BaseException) -> None:
        is_resumable_stop = get_stop_signal(exception) and (self.run.path / run_directory.LAST).exists()
        self._finish(agent, exit_code=0 if is_resumable_stop else 1, interrupted=True)

    def _init_run(self, mode: str) -> Any:
        import wandb

        # W&B would also send console output, and the state of any git checkout.
        privacy_settings = {"console": "off", "disable_git": True, "save_code": False}
        timeouts = {"init_timeout": INIT_TIMEOUT, "finish_timeout": FINISH_TIMEOUT}
        settings = privacy_settings | timeouts | {"finish_timeout_raises": True, "silent": mode == "offline"}
        settings["symlink"] = False  # a copy of the run could turn `latest-run` into a duplicate to upload
        options: dict[str, Any] = {"name": self.run.path.absolute().name} | self._options | {"mode": mode}
        try:
            wandb_run = wandb.init(
                **options,
                id=self._id,
                resume="allow",  # offline too, where it makes `wandb sync` append and not overwrite
                reinit="create_new",
                dir=self.run.path.absolute(),
                config=read_shared_config(self.run, self.config),
                settings=wandb.Settings(**settings, quiet=True),  # type: ignore[arg-type]
            )
        except Exception:
            if mode == "online":  # W&B's service would keep the id in use, and reject the offline run
                wandb.setup().ensure_service().inform_finish(self._id)
            raise
        wandb_run.define_metric("*", step_metric="steps")
        return wandb_run

    def _finish(self, agent: Agent, exit_code: int, interrupted: bool) -> None:
        wandb_run, self._wandb_run = self._wandb_run, None
        if wandb_run is None:
            return
        is_online, unsynced_dirs = not wandb_run.offline, [_get_sync_dir(wandb_run)]
        with _warn_on_error("summary"):
            names = "solved_episode", "solved_seconds", "best_rolling_mean", "episodes", "updates"
            wandb_run.summary.update({name: getattr(agent.progress, name) for name in names})
        if not interrupted:
            with _warn_on_error("policy"):
                self._log_policy(wandb_run)
            with _warn_on_error("plot and video"):
                self._log_media(wandb_run, agent.progress.steps)
        if _close_run(wandb_run, exit_code, INTERRUPT_TIMEOUT if interrupted else None) or not is_online:
            return
        if not interrupted:  # an online run's log omits artifacts, so `wandb sync` would miss the policy
            with _warn_on_error("policy"), self._init_run("offline") as offline_run:
                self._log_policy(offline_run)
                unsynced_dirs.append(_get_sync_dir(offline_run))
        paths = [directory.as_posix() for directory in unsynced_dirs]
        self._log_sync_command("W&B did not finish uploading the run.", "--include-online", *paths)

    def _log_sync_command(self, reason: str, *arguments: str) -> None:
        run_dir = shlex.quote(str(self.run.path.absolute()))
        log.warning("%s\nTo upload it: cd %s && wandb sync %s", reason, run_dir, shlex.join(arguments))

    def _log_media(self, wandb_run: Any, steps: int) -> None:
        import wandb

        if (plot := self.run.path / run_directory.PLOT).exists():
            wandb_run.log({"plot": wandb.Image(str(plot)), "steps": steps})
        if (self.run.path / run_directory.BEST).exists() and not is_unity_env(self.config["env"]):
            output = self.run.path / "wandb" / "policy.gif"
            play(
                self.run,
                steps=VIDEO_STEPS,
                output=output,
                allow=list_untrusted_targets(self.run, EVALUATION_SECTIONS),
            )
            wandb_run.log({"video": wandb.Video(str(output), format="gif"), "steps": steps})

    def _log_policy(self, wandb_run: Any) -> None:
        run_dir = self.run.path.absolute()
        if not (run_dir / run_directory.BEST).exists():
            return
        names = [name for name in POLICY_FILES if (run_dir / name).exists()]
        if not wandb_run.offline:
            with override_environment({"WANDB_DATA_DIR": str(run_dir / "wandb")}):  # W&B stages copies there
                self._log_artifact(wandb_run, [run_dir / name for name in names], "mutable")
            return
        # Copies, since a resume replaces the originals, and `wandb sync` deletes the files that it uploads.
        (staging_dir := run_dir / _get_sync_dir(wandb_run) / "artifact").mkdir()
        copies = [shutil.copyfile(run_dir / name, staging_dir / name) for name in names]
        self._log_artifact(wandb_run, copies, "immutable")
        # W&B records the paths as given. Absolute ones work from any directory, and relative ones after the
        # run is moved. The server keeps one version, since the contents are equal.
        with chdir(run_dir):
            self._log_artifact(wandb_run, [copy.relative_to(run_dir) for copy in copies], "immutable")

    def _log_artifact(
        self, wandb_run: Any, paths: list[Path], policy: Literal["mutable", "immutable"]
    ) -> None:
        import wandb

        artifact = wandb.Artifact(f"policy-{self._id}", "model")
        for path in paths:
            artifact.add_file(str(path), policy=policy, skip_cache=True)
        wandb_run.log_artifact(artifact, aliases=["best"])


def _get_sync_dir(wandb_run: Any) -> Path:
    """The directory of `wandb_run`, relative to the run directory."""
    return Path("wandb", Path(wandb_run.dir).parent.name)


@contextmanager
def _warn_on_error(item: str) -> Iterator[None]:
    """The run is saved by now, so a tracking error must not fail it."""
    try:
        yield
    except Exception as error:
        log.warning("Failed to log the %s to W&B: %s", item, error)


def _close_run(wandb_run: Any, exit_code: int, timeout: float | None) -> bool:
    """Returns whether W&B finished in time. The thread is a daemon, so that it cannot delay the exit."""
    finished = threading.Event()

    def finish_run() -> None:
        with suppress(TimeoutError):
            wandb_run.finish(exit_code)
            finished.set()

    thread = threading.Thread(target=finish_run, daemon=True)
    thread.start()
    thread.join(timeout)
    return finished.is_set()


class _StepAxisLogger(WandbLogger):
    """Lightning would call the axis `trainer/global_step`, which here counts updates."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        is_from_lightning = "epoch" in metrics  # from a user's `self.log`, whose step counts iterations
        super().log_metrics(metrics if is_from_lightning or step is None else {**metrics, "steps": step})
