"""Runs one rank's job: acquires the run directory and passes the components to Lightning."""

import logging
from contextlib import ExitStack
from typing import Any

import torch

from lit_rl.configuration.yaml_io import to_yaml
from lit_rl.distributed import collectives
from lit_rl.distributed.failures import FailureProbe
from lit_rl.distributed.process_group import ProcessGroupContext
from lit_rl.errors import PlayerError
from lit_rl.runs import run_directory
from lit_rl.runs.ownership import register_run
from lit_rl.runs.rank_state import read_resume_metadata
from lit_rl.training.components import build_components
from lit_rl.training.consistency import require_shared_directory, synchronize_config
from lit_rl.training.global_state import configure_libraries
from lit_rl.training.hardware import choose_accelerator, choose_precision, has_bfloat16
from lit_rl.training.info_logging import show_info_messages
from lit_rl.training.job import Job, propagate_startup_errors
from lit_rl.training.loop import get_training_loop
from lit_rl.training.resumption import describe_change
from lit_rl.training.trainer_factory import build_trainer, uses_ddp
from lit_rl.training.warm_start import WarmStart, resolve_algorithm_config
from lit_rl.utils.threads import limit_torch_threads

log = logging.getLogger("lit_rl")


def run_job(job: Job, probe_failure: FailureProbe) -> tuple[run_directory.Run, int | None]:
    """Trains as one rank. Returns the run and the signal that stopped it, if any."""
    config, topology = job.config, job.topology
    with propagate_startup_errors(topology):
        accelerator = choose_accelerator(config["trainer"].get("accelerator", "auto"), topology.devices)
    with ExitStack() as stack:
        stack.enter_context(configure_libraries())
        stack.enter_context(show_info_messages())
        stack.enter_context(limit_torch_threads(config["threads"]))
        if uses_ddp(config, topology):
            if accelerator == "cuda":
                torch.cuda.set_device(topology.local_rank)
            stack.enter_context(ProcessGroupContext(topology, accelerator, probe_failure))
            config = synchronize_config(job)
        run = run_directory.Run(config["run_dir"])
        saved = read_resume_metadata(run.path) if job.start_mode == "resume" else None
        config, warm_start = _resolve_auto_values(config, job, accelerator, saved)
        plain_config = dict(config)  # a component may put its `run_config` in a checkpoint or a YAML file
        agent, datamodule, callbacks, logger = build_components(
            plain_config, job, accelerator, warm_start, saved, stack
        )
        agent.progress.started = job.start_time
        trainer = build_trainer(config, topology, accelerator, callbacks, logger)

        # A barrier: nothing is written until every rank has built its components.
        collectives.all_gather_object(None, topology.world_size)
        if topology.rank == 0:
            _acquire_run_directory(job, run, config, saved, stack)
            register_run(config, run.path)
            if warm_start is not None:
                warm_start.log_source()
        require_shared_directory(run.path, topology)
        checkpoint = None if saved is None else (run.path / run_directory.LAST).absolute()
        try:
            trainer.fit(agent, datamodule=datamodule, ckpt_path=checkpoint, weights_only=True)
        except Exception as error:
            if (get_training_loop(trainer).env_stopped or isinstance(error, PlayerError)) and (
                run.path / run_directory.LAST
            ).exists():
                error.add_note(f"The run so far is saved in {run}")
            raise
        except SystemExit as error:  # Lightning converts KeyboardInterrupt to this
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
            raise
    return run, get_training_loop(trainer).stop_signal


def _resolve_auto_values(
    config: dict[str, Any], job: Job, accelerator: str, saved: dict[str, Any] | None
) -> tuple[dict[str, Any], WarmStart | None]:
    """Returns the resolved config, as the run stores it, and the source of the initial weights."""
    if saved is None:
        algorithm, warm_start = resolve_algorithm_config(config)
        precision = choose_precision(config["precision"], accelerator)
        return config | {"algorithm": algorithm, "precision": precision}, warm_start
    is_overridden = any(key == "precision" for key, *_ in job.changes)
    if saved["resume"]["ran"]["bfloat16"] and not has_bfloat16(accelerator) and not is_overridden:
        return config | {"precision": "32-true"}, None  # emulated bfloat16 is many times slower
    return config, None


def _acquire_run_directory(
    job: Job, run: run_directory.Run, config: dict[str, Any], saved: dict[str, Any] | None, stack: ExitStack
) -> None:
    """Unless the run is new, the caller already holds its lock."""
    if job.start_mode == "new":
        stack.enter_context(run_directory.create_directory(run.path, to_yaml(config, run.path)))
        return
    if saved is None:
        log.warning("%s was stopped before its first checkpoint; restarting from step 0.", run)
        run_directory.remove_files(
            run.path, [name for name in run_directory.FILES if name != run_directory.CONFIG]
        )
    else:
        change_note = f", with {', '.join(map(describe_change, job.changes))}" if job.changes else ""
        log.info("Resuming %s at step %s%s", run, f"{saved['progress']['steps']:,}", change_note)
        # The summary is about to become stale, and may say "finished".
        run_directory.remove_files(run.path, [run_directory.SUMMARY])
    run_directory.write_config(run.path, to_yaml(config, run.path))
