"""Which agents of a Unity scene share an arena or a score."""

from contextlib import closing

import numpy as np
import pytest

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs import Step
from lit_rl.envs.unity import Unity
from lit_rl.envs.unity.arenas import ArenaAllocator
from lit_rl.envs.unity.session import BehaviorSteps
from lit_rl.envs.unity.slot_allocator import SlotAllocator
from lit_rl.errors import InputError, PlayerError
from tests.fakes import make_build

pytestmark = pytest.mark.usefixtures("assert_no_live_players")


def collect_steps(build, step_count, **settings):
    with closing(Unity(path=build, **settings)) as env:
        return EnvRunner(env, lambda obs: np.zeros((len(obs), 2)), seed=0).collect(step_count)


def test_arenas_and_scores_follow_group_id_through_respawns():
    build = make_build(".", "courts")
    result = collect_steps(build, 14, behavior="Racket", arena_size=2, agents_per_episode=2, combine="max")
    courts, teams = result.transitions.obs.T
    assert result.error is None and set(courts) == {0, 1, 2}
    np.testing.assert_array_equal(result.transitions.slot, 2 * courts + teams)
    assert [(episode.group, episode.score) for episode in result.episodes] == [(0, 7), (1, 14), (2, 21)] * 2


@pytest.mark.parametrize(("groups", "message"), [(None, "no groups"), ("team", "separate groups")])
def test_unidentifiable_arenas_yield_no_transition(groups, message):
    build = make_build(".", "courts", settings={"groups": groups})
    with pytest.raises(InputError, match=rf"{message}.*env\.arena_size=2.*SimpleMultiAgentGroup"):
        result = collect_steps(build, 1, behavior="Racket", arena_size=2)
        assert not len(result.transitions.obs)
        raise result.error  # an error detected at the first step rather than at reset


def test_each_api4_player_is_one_arena():
    build = make_build(".", protocol="API-4", settings={"ids": [7, -3]})
    result = collect_steps(build, 9, players=2, max_agents=2, arena_size=2, agents_per_episode=2)
    ids, slots = result.transitions.obs[:, 0], result.transitions.slot
    assert set(zip(ids, slots, strict=True)) == {(7, 0), (-3, 1), (7, 2), (-3, 3)}


class AllocatorDriver:
    """Writes steps without a player. An agent is "NAME TEAM GROUP_ID" without the spaces, as in "a01"."""

    def __init__(self, arena_size=2, agents_per_episode=1, slot_count=8):
        obs, flags = np.zeros((2, slot_count, 1)), np.zeros((4, slot_count), bool)
        buffer = Step(obs[0], np.zeros(slot_count), *flags[:2], obs[1], *flags[2:])
        self.allocator = SlotAllocator(buffer, ArenaAllocator(slot_count, arena_size, agents_per_episode))

    def write_step(self, agents, was_reset=False):
        """A leading "-" ends an episode. Returns the slots of the agents that request a decision, by name."""
        steps_by_behavior = {}
        for team in "01":
            tokens = [token for token in agents.split() if token[-2] == team]
            decision_tokens = [token for token in tokens if token[0] != "-"]
            terminal_tokens = [token for token in tokens if token[0] == "-"]
            columns = [
                ([ord(token[-3]) for token in subset], np.zeros((len(subset), 1)), np.zeros(len(subset)))
                for subset in (decision_tokens, terminal_tokens)
            ]
            group_ids = [int(token[-1]) for token in decision_tokens]
            steps_by_behavior[team] = BehaviorSteps(
                *columns[0], *columns[1], np.zeros(len(terminal_tokens)), group_ids=group_ids
            )
        self.allocator.write(steps_by_behavior, was_reset)
        return {
            chr(agent): slot
            for team, steps in steps_by_behavior.items()
            for agent, slot in zip(steps.decision_ids, self.allocator.decision_slots[team], strict=True)
        }


LAYOUTS = {
    "one court without groups": ({}, ["a00 b10", "-b10", "a00 c10"], {"a": 0, "c": 1}),
    "one court with a group per team": ({}, ["a01 b12", "-a01 -b12", "d14", "c03 d14"], {"c": 0, "d": 1}),
    "late registration in one court": ({}, ["a00 b00", "a01 b01"], {"a": 0, "b": 1}),
    "a group per team is an arena": ({}, ["a01 b01 c12 d12"] * 2, {"a": 0, "b": 1, "c": 2, "d": 3}),
    "staggered decisions": ({}, ["a01 b02", "c12 d11", "a01 b02 c12 d11"], {"a": 0, "d": 1, "b": 2, "c": 3}),
    "staggered teams": ({}, ["a01 b02 c13", "d01 e02 f13", "a01 f13"], {"a": 0, "f": 4}),
    "a team keeps its offset": ({}, ["a01 b11", "c12", "d02 c12"], {"d": 2, "c": 3}),
    "an agent keeps its slot": ({}, ["a01 b01 c02", "-a01 -b01 d01 a01"], {"a": 0, "d": 1}),
    "an idle group returns": ({}, ["a01 b02 c02", "-a01", "d03", "e01"], {"e": 0}),
    "a new group between episodes": ({}, ["a01 b01 c02", "-b01 b02 c02"], {"b": 3, "c": 2}),
    "a reloaded scene": ({"slot_count": 4}, ["a01 b02", "-a01 -b02 c03 d04"], {"c": 0, "d": 2}),
    "a reused arena": ({"slot_count": 4}, ["a01 b01 c02", "-a01 -b01", "d03", "-c02 b01"], {"b": 2}),
    "scores only": ({"arena_size": 1, "agents_per_episode": 2}, ["a01 b02 c01"], {"a": 0, "c": 1, "b": 2}),
    "team scores in one arena": (
        {"arena_size": 4, "agents_per_episode": 2},
        ["a01 b02 c01 d02"],
        {"a": 0, "c": 1, "b": 2, "d": 3},
    ),
}


@pytest.mark.parametrize(("settings", "steps", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_slot_assignment(settings, steps, expected):
    driver = AllocatorDriver(**settings)
    assert [driver.write_step(step) for step in steps][-1] == expected


AMBIGUOUS = {
    "oversized group": ({}, ["a01 b01", "c01"], r"group_id 1 has 3 agents.*env\.arena_size=2"),
    "second court without groups": ({}, ["a00 b10", "c00"], "no groups"),
    "shared scores": ({"arena_size": 1, "agents_per_episode": 2}, ["a00 b00 c00"], "agents_per_episode=2"),
    "unregistered respawn": ({}, ["a01 b01 c02 d02", "-a01 -c02", "e00"], "no group .*RegisterAgent"),
    "unpaired groups": (
        {"arena_size": 4, "slot_count": 16},
        ["a01 b01 c12 d12 e03 f03", "a01"],
        "separate groups",
    ),
    "second court with team groups": ({}, ["a01 b12", "c03 d14"], "one group_id per arena"),
    "group change in mid-episode": ({}, ["a01 b01 c02", "b02"], "mid-episode"),
    "group in two arenas": ({}, ["a01 c02", "c01"], "mid-episode"),
    "two sizes": ({"arena_size": 4, "agents_per_episode": 2}, ["a01 b02 c03"], r"for env\.arena_size=4"),
}


@pytest.mark.parametrize(("settings", "steps", "message"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_rejects_ambiguous_scene(settings, steps, message):
    driver = AllocatorDriver(**settings)
    for step in steps[:-1]:
        driver.write_step(step)
    with pytest.raises(InputError, match=message):
        driver.write_step(steps[-1])


def test_each_group_counts_as_a_full_arena_toward_max_agents():
    with pytest.raises(PlayerError, match=r"3 groups.*env\.max_agents"):
        AllocatorDriver(slot_count=4).write_step("a01 b02 c03")


def test_partial_groups_of_one_team_are_separate_arenas(caplog):
    driver = AllocatorDriver()
    assert [driver.write_step("a01 b02") for _ in range(3)] == [{"a": 0, "b": 2}] * 3
    assert caplog.text.count("Each group_id is a separate arena") == 1


def test_restart_discards_groups():
    driver = AllocatorDriver()
    driver.write_step("a01 b01 c02 d02")
    assert driver.write_step("a03 b04 c03", was_reset=True) == {"a": 0, "c": 1, "b": 2}
