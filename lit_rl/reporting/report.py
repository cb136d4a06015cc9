"""`report`: a run's setup, results and reproduction command, from its config and logs."""

import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from lit_rl.configuration.instantiation import is_unity_env
from lit_rl.configuration.query import flatten_config, has_periodic_evaluation
from lit_rl.configuration.schema import UNITY
from lit_rl.configuration.trust import require_allowed
from lit_rl.configuration.yaml_io import redact_config
from lit_rl.envs import ScoreRule
from lit_rl.errors import InputError
from lit_rl.evaluation.scoring import EvaluationResult, open_evaluation, run_episodes, validate_episode_count
from lit_rl.reporting.plots import plot_diagnostics, plot_scores
from lit_rl.runs import run_directory
from lit_rl.runs.loading import EVALUATION_SECTIONS, LoadedRun, PathLike, load_run
from lit_rl.utils.atomic_io import atomic_write, write_text
from lit_rl.utils.markdown import escape_markdown, format_code_block, format_table
from lit_rl.utils.paths import as_path

if TYPE_CHECKING:
    from lit_rl.algorithms.agent_networks import AgentNetworks
    from lit_rl.algorithms.metadata import AlgorithmMetadata

# Methods whose docstrings contain the algorithm's equations, in update order.
EQUATIONS = {
    "sample": "Policy",
    "next_action": "Next action",
    "next_q": "Next value",
    "target_q": "Target",
    "target_distribution": "Target",
    "q": "Value",
    "value": "Value",
    "critic_loss": "Critic loss",
    "actor_loss": "Actor loss",
    "alpha_loss": "Temperature loss",
}
NON_HYPERPARAMETER_KEYS = (
    *("format_version", "run_dir", "wandb", "env"),
    *(f"callbacks.{name}" for name in ("display", "records", "statistics", "graceful_stop", "wandb")),
    *(
        f"callbacks.{name}"
        for name in ("solve_detection", "best_checkpoint", "last_checkpoint", "hold_actor")
    ),
)
BUILTIN_ENV_PREFIXES = ("lit_rl.envs.reacher.", "lit_rl.envs.tennis")
# Existing reports start with this exact text. If it changed, they would be treated as edited.
CHECKSUM_HEADER = "<!-- Written by lit_rl, which will not replace it once it has been edited: {} -->\n\n"


@dataclass(frozen=True)
class ReportResult:
    checkpoint: Path
    file: Path


def report(
    run: PathLike,
    output: PathLike | None = None,
    *,
    episodes: int = 10,
    checkpoint: PathLike = "best",
    allow: Collection[str] = (),
) -> ReportResult:
    """Write the report and its plots. If `output` is a directory (default: `run`), the file is `report.md`.

    The checkpoint is evaluated for `episodes` episodes, unless that is 0 or the env is a Unity player.
    """
    validate_episode_count(episodes, minimum=0)
    saved_run, loaded_run = run_directory.Run(Path(run)), load_run(run, checkpoint, allow, ["algorithm"])
    path = as_path(output or run)
    if path.is_dir() or str(output).endswith(("/", os.sep)):
        path /= "report.md"
    if path.is_file() and not _has_valid_checksum(path.read_text(encoding="utf-8", errors="replace")):
        raise InputError(f"{path} was not written by lit_rl, or has been edited. Choose another output.")
    if not (saved_run.path / run_directory.SUMMARY).exists():
        raise InputError(
            f"{saved_run} has no {run_directory.SUMMARY}: it is still training, or must be resumed."
        )
    config, summary = redact_config(loaded_run.config, saved_run.path), saved_run.summary
    agent = loaded_run.load_agent()
    algorithm = _get_algorithm_metadata(agent)
    rule, description, evaluation_text = _describe_and_evaluate(saved_run, loaded_run, episodes, allow)
    unused_keys = [] if has_periodic_evaluation(config) else ["callbacks.evaluation"]

    scores_plot, metrics_plot = (path.with_name(f"{path.stem}_{name}.png") for name in ("scores", "learning"))
    try:
        image_links = []
        if summary["episodes"]:
            with atomic_write(scores_plot) as temporary_path:
                plot_scores(saved_run, rule, summary["solved_episode"], temporary_path)
            image_links.append(f"![Scores]({quote(scores_plot.name)})")
        if statistics := saved_run.statistics:
            with atomic_write(metrics_plot) as temporary_path:
                plot_diagnostics(statistics, temporary_path)
            image_links.append(f"![Diagnostics]({quote(metrics_plot.name)})")
        sections = [
            f"# {escape_markdown(algorithm.name)} on {escape_markdown(_get_task_name(config['env']))}",
            *_describe_task(config["env"], description, agent, rule),
            *_describe_algorithm(algorithm),
            "\n".join(f"- {escape_markdown(note)}" for note in _describe_modifications(config)),
            *_describe_networks(agent),
            _describe_weight_files(saved_run),
            "## Hyperparameters",
            _format_config_table(config, [*NON_HYPERPARAMETER_KEYS, *unused_keys]),
            *("## Results", _describe_results(summary, rule), evaluation_text, *image_links),
            *_describe_reproduction(config, summary),
        ]
        write_text(path, _prepend_checksum("\n\n".join(filter(None, sections)) + "\n"))
    except OSError as error:
        raise InputError(f"Failed to write {path}: {error.strerror}.") from None
    return ReportResult(loaded_run.checkpoint, path)


def _describe_and_evaluate(
    run: run_directory.Run, loaded_run: LoadedRun, episodes: int, allow: Collection[str]
) -> tuple[ScoreRule, str, str]:
    """Returns the environment's score rule and description, and a sentence with the evaluation result."""
    target = loaded_run.config["env"]["_target_"]
    needs_env = target != UNITY and (episodes or target.startswith(BUILTIN_ENV_PREFIXES))
    if needs_env:
        require_allowed(run, loaded_run.config, allow, EVALUATION_SECTIONS)
    if not needs_env or is_unity_env(loaded_run.config["env"]):
        return ScoreRule(solved_score=run.summary["solved_score"]), "", ""
    if not episodes:
        with closing(loaded_run.context.make_env(0)) as env:
            return env.score_rule, env.about, ""
    with open_evaluation(run, loaded_run, None, allow) as (env, policy, seed, _):
        result = EvaluationResult(loaded_run.checkpoint, list(run_episodes(env, policy, episodes, seed)))
    evaluation_text = (
        f"Deterministic evaluation of {escape_markdown(loaded_run.checkpoint.name)}: "
        f"mean score {result.mean:.2f} (standard deviation {result.std:.2f}) over {episodes} new episode(s)."
    )
    return env.score_rule, env.about, evaluation_text


def _prepend_checksum(text: str) -> str:
    return CHECKSUM_HEADER.format(zlib.crc32(text.encode())) + text


def _has_valid_checksum(text: str) -> bool:
    return text == _prepend_checksum(text.partition("\n\n")[2])


def _get_task_name(env: dict[str, Any]) -> str:
    return env.get("id") or Path(env.get("path") or "").stem or env["_target_"].rpartition(".")[2]


def _describe_task(
    env_config: dict[str, Any], description: str, agent: "AgentNetworks", rule: ScoreRule
) -> Iterator[str]:
    yield "## Task"
    yield escape_markdown(description)
    threshold_text = "The task has no reward threshold."
    if rule.solved_score is not None:
        threshold_text = (
            f"The task is solved at a mean score of {rule.solved_score:g} over {rule.window} episodes."
        )
    obs_size, action_size = agent.env_spec.obs_size, agent.env_spec.action_size
    yield f"Each agent has observation size {obs_size} and action size {action_size}. {threshold_text}"
    yield _format_config_table({"env": env_config})


def _get_algorithm_metadata(agent: "AgentNetworks") -> "AlgorithmMetadata":
    from lit_rl.algorithms.metadata import inspect_algorithm
    from lit_rl.algorithms.stored_agent import StoredAgent

    return agent.metadata if isinstance(agent, StoredAgent) else inspect_algorithm(type(agent))


def _describe_algorithm(algorithm: "AlgorithmMetadata") -> Iterator[str]:
    """Generated from the docstrings of the algorithm's code."""
    yield "## Algorithm"
    for docstring in (algorithm.module_docstring, algorithm.docstring):
        yield escape_markdown(_get_first_paragraph(docstring))
    rows = [
        (label, _get_first_paragraph(equation))
        for name, label in EQUATIONS.items()
        if (equation := algorithm.method_docstrings.get(name))
    ]
    yield format_table(["Component", "Equation"], rows) if rows else ""


def _describe_modifications(config: dict[str, Any]) -> Iterator[str]:
    """Describes the hyperparameters that modify the equations."""
    algorithm, datamodule = config["algorithm"], config["datamodule"]
    if (critic_count := algorithm.get("critics", 1)) != 1:
        yield f"The target takes the {algorithm.get('combine_critics', 'min')} of {critic_count} critics."
    if algorithm.get("target_actor") is False:
        yield "There is no target actor: μ' is μ."
    if tau := (config["callbacks"].get("soft_update") or {}).get("tau"):
        yield f"Target networks use Polyak averaging, θ' ← τ θ + (1 - τ) θ', with τ = {tau}."
    if (n_step := datamodule.get("n_step", 1)) != 1:
        yield f"r is the discounted sum of {n_step} rewards, and s' is the state {n_step} steps later."
    if (scale := algorithm.get("reward_scale", 1)) != 1:
        yield f"Rewards are multiplied by {scale} for training. Reported scores are unscaled."
    if penalty := algorithm.get("saturation_penalty"):
        yield f"The actor loss adds {penalty} times the squared pre-tanh output."
    if datamodule.get("priority_exponent"):
        yield "Experience replay is prioritized, and losses use importance-sampling weights."


def _get_first_paragraph(text: str) -> str:
    return text.partition("\n\n")[0]


def _describe_networks(agent: "AgentNetworks") -> Iterator[str]:
    yield "## Networks"
    for name in run_directory.NETWORKS:
        if (network := getattr(agent, name, None)) is not None:
            parameter_count = sum(tensor.numel() for tensor in network.parameters())
            yield f"The {name} has {parameter_count:,} parameters:"
            yield format_code_block(str(network))


def _describe_weight_files(run: run_directory.Run) -> str:
    files = [f"`{name}`" for name in run_directory.NETWORKS.values() if (run.path / name).exists()]
    return f"The best weights are in the run's {' and '.join(files)}." if files else ""


def _format_config_table(config: dict[str, Any], excluded_keys: Collection[str] = ()) -> str:
    rows = flatten_config(config, lambda target: target.rpartition(".")[2], excluded_keys)
    return format_table(["Parameter", "Value"], rows)


def _describe_results(summary: dict[str, Any], rule: ScoreRule) -> str:
    if not summary["steps"]:
        return "**Not trained.** The algorithm and hyperparameters are those that fine-tuning would use."
    text = (
        f"Trained for {summary['episodes']:,} episodes, {summary['steps']:,} transitions and "
        f"{summary['updates']:,} updates, in {summary['seconds']:,.0f} s."
    )
    if summary["best_rolling_mean"] is not None:
        text += f" Best rolling {rule.name}, with exploration noise: {summary['best_rolling_mean']:.2f}."
    if summary.get("finished") is False:
        text += " **Training was interrupted.**"
    if summary["solved_episode"] is not None:
        episode, seconds = summary["solved_episode"], summary["solved_seconds"]
        return f"**Solved at episode {episode:,}**, after {seconds:,.0f} s. {text}"
    return text if rule.solved_score is None else f"**Not solved.** {text}"


def _describe_reproduction(config: dict[str, Any], summary: dict[str, Any]) -> Iterator[str]:
    yield "## Reproducing the run"
    yield "In the run directory:"
    wandb_override = "" if config["wandb"]["mode"] == "disabled" else " wandb.mode=disabled"
    yield format_code_block(
        f"python -m lit_rl fit --config {run_directory.CONFIG} run_dir=again{wandb_override}"
    )
    yield "Scores are reproducible on the same machine and versions, unless a resume changed the config."
    runtime_info = {
        name: summary[name] for name in ("device", "ranks", "precision", "compiled") if name in summary
    }
    runtime_info |= summary.get("versions", {"versions": "not recorded"})
    yield format_table([*runtime_info], [[*runtime_info.values()]])
