"""Show a Unity build's behaviors and how to train them. Cameras and discrete actions are not supported."""

import argparse
from collections import Counter

from lit_rl.cli.arguments import add_build
from lit_rl.cli.command_hints import format_command

UDACITY_RECIPES = {("reacher", 33, 4): "reacher.yaml", ("tennis", 24, 2): "tennis.yaml"}

add_arguments = add_build


def run(args: argparse.Namespace) -> None:
    from lit_rl.evaluation.inspection import inspect_build

    result = inspect_build(args.build, args.overrides)
    print(f"Build: {result.executable}\nProtocol: {result.protocol}")
    if result.parameters is None:
        print("Parameters: this protocol does not list them. Set one with env.parameters.NAME=VALUE")
    else:
        print(
            "Parameters:",
            ", ".join(f"{name}={value:g}" for name, value in result.parameters.items()) or "none",
        )
    if not result.behaviors:
        print(f"No agent requested a decision in {result.steps} steps.")
    for name, behavior in sorted(result.behaviors.items()):
        sensors = ", ".join(f"{sensor.name or 'sensor'} {list(sensor.shape)}" for sensor in behavior.sensors)
        discrete_text = f", discrete branches {list(behavior.discrete_branches)}" * bool(
            behavior.discrete_branches
        )
        print(f"\nBehavior: {name}\n  Agents: {result.agent_counts[name]}, seen in {result.steps} steps")
        print(f"  Observations: {behavior.obs_size} ({sensors})")
        print(f"  Actions: {behavior.action_size} continuous{discrete_text}")
        if behavior.unsupported_reason:
            print(f"  Cannot be trained: {behavior.unsupported_reason}.")
        else:
            behavior_override = [f"env.behavior={name}"] * (len(result.behaviors) > 1)
            fit_args = [
                *_select_recipe(name, behavior.obs_size, behavior.action_size),
                *args.overrides,
                f"env.path={result.executable}",
                *behavior_override,
            ]
            print(f"  Train: {format_command('fit', '--config', *fit_args)}")
    if len(result.behaviors) > 1:
        print("\nUnselected behaviors receive zero actions.")
    team_counts = Counter(
        name.partition("?")[0] for name, spec in result.behaviors.items() if not spec.unsupported_reason
    )
    for name in sorted(name for name, count in team_counts.items() if count > 1):
        print(f"To train all teams of {name} with one policy, set env.behavior={name}")


def _select_recipe(name: str, obs_size: int, action_size: int) -> list[str]:
    for (scene, *sizes), recipe in UDACITY_RECIPES.items():
        if scene in name.lower() and sizes == [obs_size, action_size]:
            return [recipe, "env=unity"]
    return ["unity.yaml"]
