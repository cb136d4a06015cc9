"""`import-actor`: creates a run from a third-party actor's state dict."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from torch import nn

from lit_rl.algorithms.factory import build_agent, require_deterministic_actor
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.configuration.validation import validate_config
from lit_rl.configuration.yaml_io import to_yaml
from lit_rl.envs import Environment, Match
from lit_rl.errors import InputError
from lit_rl.evaluation.scoring import run_episodes
from lit_rl.importers.architectures import ArchitectureCandidate, list_candidates
from lit_rl.importers.discovery import ActorWeights, find_actors
from lit_rl.networks import PerSeat
from lit_rl.progress import Episode
from lit_rl.runs import run_directory
from lit_rl.runs.checkpoints import copy_weights, save_networks, save_tensors
from lit_rl.runs.context import BuildContext
from lit_rl.runs.csv_log import CsvLog
from lit_rl.utils.seeding import derive_seed, seed_temporarily
from lit_rl.utils.threads import limit_torch_threads

# Single-agent episodes are cheap and noisy. Episodes averaged over many agents are neither, so fewer are run.
EPISODES, AVERAGED_EPISODES, MIN_AVERAGED_AGENTS = 100, 3, 10
STANDARD_ERRORS = 3.0


@limit_torch_threads(1)
def import_actor(
    files: Sequence[Path],
    config: dict[str, Any],
    *,
    key: str | None = None,
    activation: str | None = None,
    batch_norm: str | None = None,
    episodes: int | None = None,
    print_line: Callable[[str], None] = print,
) -> run_directory.Run:
    """Evaluates each candidate architecture for `files` and saves the best as the run `config["run_dir"]`."""
    require_deterministic_actor(config["algorithm"])
    seed = derive_seed(config["seed"], "import")
    env_config = dict(config["env"])
    if "courts" in env_config:
        env_config["courts"] = EPISODES  # parallel episodes are faster
    with seed_temporarily(seed), closing(BuildContext(config | {"env": env_config}).make_env(seed)) as env:
        if isinstance(env, Match):
            raise InputError(
                "Cannot evaluate an actor in a self-play environment. Import it with tennis.yaml."
            )
        networks = _load_actors(files, env, key)
        candidates = list_candidates(networks[0], activation, batch_norm)
        is_averaged = env.score_rule.slots_per_episode >= MIN_AVERAGED_AGENTS
        episodes, scores = episodes or (AVERAGED_EPISODES if is_averaged else EPISODES), {}
        print_line(f"Mean score of each candidate architecture over {episodes} episodes:")
        for candidate in candidates:
            policy = InferencePolicy(_build_actor(candidate, networks)[1], env.obs_size)
            scores[candidate] = list(run_episodes(env, policy, episodes, seed))
            print_line(f"{fmean(scores[candidate]):8.2f}  {candidate.describe(networks[0])}")
        selected = _select_candidate(scores)
    actor_config, actor = _build_actor(selected, networks)
    print_line(f"Selected {selected.describe(networks[0])}, with hidden layers {actor_config['hidden']}.")
    if fmean(scores[selected]) < max(map(fmean, scores.values())):
        print_line("It is more plausible than the higher-scoring candidates, whose lead is not significant.")
    for network in networks:
        if network.unused_modules:
            print_line(f"Unused modules in {network.source}: {', '.join(network.unused_modules)}")
    algorithm = config["algorithm"] | {"actor": {"_target_": "lit_rl.networks.Actor", **actor_config}}
    algorithm |= {"networks": "separate" if len(networks) > 1 else "shared", "normalizer": None}
    return _save_run(validate_config(config | {"algorithm": algorithm}), actor, env)


def _load_actors(files: Sequence[Path], env: Environment, key: str | None) -> list[ActorWeights]:
    networks = [actor for file in files for actor in find_actors(file, env.obs_size, env.action_size, key)]
    if len(networks) not in (1, env.arena_size):
        alternative = f", or one for each of its {env.arena_size} agents" * (env.arena_size > 1)
        raise InputError(
            f"The environment needs one actor{alternative}, but found {len(networks)}: "
            f"{', '.join(network.source for network in networks)}. Use --key to select an entry of a file."
        )
    layouts = [
        [
            {name: tensor.shape for name, tensor in module.items()}
            for module in (*network.layers, *network.norms.values())
        ]
        for network in networks
    ]
    if any(layout != layouts[0] for layout in layouts):
        raise InputError(
            f"The actors in {' and '.join(network.source for network in networks)} must have the same layers."
        )
    return networks


def _build_actor(
    candidate: ArchitectureCandidate, networks: list[ActorWeights]
) -> tuple[dict[str, Any], nn.Module]:
    actor_config, actors = zip(*map(candidate.build, networks), strict=True)
    return actor_config[0], PerSeat(actors) if len(actors) > 1 else actors[0]


def _select_candidate(scores: dict[ArchitectureCandidate, list[float]]) -> ArchitectureCandidate:
    """The most plausible candidate within `STANDARD_ERRORS` of the best. ReLU and leaky ReLU often tie."""

    def compute_variance_of_mean(episode_scores: list[float]) -> float:
        return stdev(episode_scores) ** 2 / len(episode_scores) if len(episode_scores) > 1 else 0.0

    best_scores = max(scores.values(), key=fmean)
    return next(
        candidate
        for candidate, episode_scores in scores.items()
        if fmean(best_scores) - fmean(episode_scores)
        <= STANDARD_ERRORS
        * math.sqrt(compute_variance_of_mean(best_scores) + compute_variance_of_mean(episode_scores))
    )


def _save_run(config: dict[str, Any], actor: nn.Module, env: Environment) -> run_directory.Run:
    """The critic is untrained. The config's `init_from` is the run itself, so `fit` fine-tunes the actor."""
    run = run_directory.Run(config["run_dir"])
    with seed_temporarily(0):  # `build_agent` would reseed the caller's generators
        agent = build_agent(
            config["algorithm"], BuildContext(config).get_arguments(env.env_spec, lambda: env)
        )
    agent.actor.load_state_dict(actor.state_dict())
    agent.sync_target_networks()
    checkpoint = copy_weights(agent)
    checkpoint["lit_rl"]["imported"] = True
    with run_directory.create_directory(
        run.path, to_yaml(config | {"init_from": str(run.path.absolute())}, run.path)
    ):
        for name in (run_directory.BEST, run_directory.LAST):
            save_tensors(checkpoint, run.path / name)
        save_networks(checkpoint, run.path)
        CsvLog(run.path / run_directory.EPISODES, Episode).add()
        run_directory.write_summary(run.path, agent.progress, env.score_rule.solved_score)
    return run
