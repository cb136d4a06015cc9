"""Decoding a player's messages into transitions and episodes."""

from contextlib import closing

import numpy as np
import pytest

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs import Step
from lit_rl.envs.unity import Unity
from lit_rl.envs.unity.session import BehaviorSteps
from lit_rl.envs.unity.slot_allocator import SlotAllocator
from lit_rl.errors import InputError, NotFiniteError, PlayerError
from lit_rl.evaluation.scoring import run_episodes
from lit_rl.utils.seeding import derive_seed
from tests.fakes import get_log_path, make_build, read_log
from tests.fakes.scenes import Docking

pytestmark = pytest.mark.usefixtures("assert_no_live_players")
both_protocols = pytest.mark.parametrize("protocol", ["API-4", "1.5.0"])
ID, AGE, ACTION, SEED, GAIN = 0, 1, slice(2, 4), 4, 5


def open_env(protocol="1.5.0", env=(), **options):
    return closing(
        Unity(path=make_build(".", protocol=protocol, log_path=get_log_path(), **options), **dict(env))
    )


def policy(obs):
    return np.tanh(obs[:, [ID, AGE]] / 10)


@pytest.mark.parametrize(
    ("protocol", "quirks"), [("API-4", {}), ("1.5.0", {}), ("1.0.0", {"separate_terminal_steps": True})]
)
def test_transitions_and_episodes_match_scene(protocol, quirks):
    with open_env(protocol, {"parameters": {"gain": 2.5}}, quirks=quirks) as env:
        fragment = EnvRunner(env, policy, seed=0).collect(100, max_steps=36)
    transitions = fragment.transitions
    assert transitions.obs[:3, ID].tolist() == [7, -3, 5] and transitions.slot[:3].tolist() == [0, 1, 2]
    assert (transitions.obs[:, GAIN] == 2.5).all()
    np.testing.assert_array_equal(transitions.reward, transitions.obs[:, AGE] + 1)
    np.testing.assert_array_equal(
        transitions.terminated, (transitions.obs[:, ID] > 0) & (transitions.obs[:, AGE] == 2)
    )
    np.testing.assert_array_equal(
        transitions.truncated, (transitions.obs[:, ID] < 0) & (transitions.obs[:, AGE] == 3)
    )
    # API-4 never sends a final observation, so there is nothing to bootstrap from at a time limit.
    assert transitions.truncated.sum() == (0 if protocol == "API-4" else 3)
    has_next_obs = ~transitions.terminated if protocol == "API-4" else slice(None)
    np.testing.assert_array_equal(
        transitions.next_obs[has_next_obs, AGE], transitions.obs[has_next_obs, AGE] + 1
    )
    np.testing.assert_array_equal(
        transitions.next_obs[has_next_obs, ACTION], policy(transitions.obs)[has_next_obs]
    )
    episodes = [(episode.group, episode.score, episode.length) for episode in fragment.episodes]
    assert sorted(episodes) == [(0, 6, 3)] * 4 + [(1, 10, 4)] * 3 + [(2, 6, 3)] * 4


def test_dynamic_asynchronous_agents_match_reference_loop():
    def steer(obs):
        return np.tanh(obs[:, 4:6] / 100 - obs[:, 6:8] / 20)

    with open_env(scene="docking") as env:
        fragment = EnvRunner(env, steer, seed=0).collect(600)
        assert list(map(str, env.env_spec.observations)) == ["Sensor0 [4]", "Sensor1 [4]"]
    docking = Docking(derive_seed(derive_seed(0, "player", 0), "start", 0) % 2**31)
    agent_steps, pending, expected = docking.reset(), {}, []
    for _ in range(601):
        actions = {}
        for agent_step in sorted(agent_steps, key=lambda agent_step: not agent_step.done):
            obs = np.concatenate(agent_step.obs).astype(np.float32)
            if agent_step.id in pending:
                ends = agent_step.done and not agent_step.max_step_reached, agent_step.max_step_reached
                expected.append(
                    (*pending.pop(agent_step.id), *obs, agent_step.reward + agent_step.group_reward, *ends)
                )
            if not agent_step.done:
                pending[agent_step.id], actions[agent_step.id] = obs, steer(obs[None])[0]
        agent_steps = docking.step(actions)
    transitions = fragment.transitions
    table = np.column_stack(
        [
            transitions.obs,
            transitions.next_obs,
            transitions.reward,
            transitions.terminated,
            transitions.truncated,
        ]
    )
    np.testing.assert_allclose(sorted(table.tolist()), sorted(np.array(expected).tolist()), rtol=1e-6)
    assert transitions.slot.max() < 8 < docking.spawn_count and transitions.reward.sum() > 20


@pytest.mark.parametrize("seed", range(20))
def test_slot_allocator_keeps_agents_in_distinct_slots(seed):
    rng, flags = np.random.default_rng(seed), np.zeros((4, 6), bool)
    buffer = Step(np.zeros((6, 1)), np.zeros(6), flags[0], flags[1], np.zeros((6, 1)), flags[2], flags[3])
    allocator, active_slots = SlotAllocator(buffer), {}
    for _ in range(60):
        terminal_ids = [agent for agent in range(12) if rng.random() < 0.3]  # some have no active episode
        continuing = [agent for agent in active_slots if agent not in terminal_ids]
        new_ids = [agent for agent in rng.permutation(12).tolist() if agent not in continuing]
        decision_ids = [agent for agent in continuing if rng.random() < 0.5] + new_ids[
            : rng.integers(7 - len(continuing))
        ]
        decision_values, terminal_values = np.array(decision_ids, float), np.array(terminal_ids, float)
        allocator.write(
            {
                "A": BehaviorSteps(
                    decision_ids,
                    decision_values[:, None],
                    decision_values,
                    terminal_ids,
                    terminal_values[:, None],
                    -terminal_values,
                    terminal_values > 5,
                )
            },
            False,
        )
        ended_by_slot = {active_slots.pop(agent): agent for agent in terminal_ids if agent in active_slots}
        assert np.flatnonzero(buffer.terminated | buffer.truncated).tolist() == sorted(ended_by_slot)
        for slot, agent in ended_by_slot.items():
            assert (buffer.final_obs[slot, 0], buffer.reward[slot], buffer.truncated[slot]) == (
                agent,
                -agent,
                agent > 5,
            )
        for agent, slot in zip(decision_ids, allocator.decision_slots["A"], strict=True):
            assert active_slots.setdefault(agent, slot) == slot and buffer.obs[slot, 0] == agent
        assert len({*active_slots.values()}) == len(active_slots) and buffer.deciding.sum() == len(
            decision_ids
        )


def test_rejects_more_than_max_agents():
    with open_env(env={"max_agents": 2}) as env, pytest.raises(PlayerError, match=r"env\.max_agents"):
        env.reset()


def test_api4_observation_specs_are_unnamed():
    with open_env("API-4") as env:
        assert [sensor.name for sensor in env.env_spec.observations] == [""]


def test_api4_global_done_truncates_and_resets():
    with open_env("API-4", settings={"length": 99}, quirks={"scene_length": 5}) as env:
        fragment = EnvRunner(env, policy, seed=0).collect(10)
    assert [(episode.score, episode.length) for episode in fragment.episodes] == [(15, 5)] * 6
    assert not fragment.transitions.terminated.any() and len(fragment.transitions.obs) == 24


def test_removed_api4_agent_leaves_no_active_episode():
    with open_env("API-4", quirks={"remove_done_agents": True}) as env:
        assert sorted(run_episodes(env, policy, 5, seed=0)) == [6, 6, 10, 10, 10]


BEHAVIORS = {"behaviors": ["A?team=0", "A?team=1", "Camera", "Discrete", "Late"]}


@pytest.mark.parametrize(
    ("name", "ids"),
    [("A?team=1", {107, 97, 105}), ("A", {7, -3, 5, 107, 97, 105}), ("Late", {407, 397, 405})],
)
def test_selects_behavior_by_name(name, ids, caplog):
    with open_env(env={"behavior": name}, settings=BEHAVIORS) as env:
        transitions = EnvRunner(env, policy, seed=0).collect(8).transitions
    assert {*transitions.obs[:, ID]} == ids
    np.testing.assert_array_equal(transitions.next_obs[:, ACTION], policy(transitions.obs))
    assert caplog.text.count("Camera is not selected, so its agents receive zero actions") == 1


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("1.5.0", {}, r"several behaviors: A\?team=0, A\?team=1, Camera"),
        ("1.5.0", {"behavior": "Camera"}, "camera"),
        ("API-4", {"behavior": "Camera"}, "camera"),
        ("1.5.0", {"behavior": "Discrete"}, "discrete actions"),
        ("API-4", {"behavior": "Discrete"}, "discrete actions"),
        ("API-4", {"behavior": "Kamera"}, "no behavior 'Kamera'. Did you mean 'Camera'"),
        ("API-4", {"parameters": {"gian": 1}}, "no parameter 'gian'. Did you mean 'gain'"),
        ("API-10", {}, "protocol API-10"),
        ("0.15.0", {}, "protocol 0.15.0"),
    ],
)
def test_rejects_unsupported_scene_or_invalid_config(protocol, settings, message):
    with pytest.raises(InputError, match=message):
        open_env(protocol, settings, settings={"behaviors": BEHAVIORS["behaviors"][:-1]})


@both_protocols
@pytest.mark.parametrize("watch", [False, True])
def test_watch_controls_graphics_and_time_scale(protocol, watch):
    with open_env(protocol, {"watch": watch, "args": ["--level", 3]}):
        [args] = read_log("args")
    assert ("-nographics" in args) == ("-batchmode" in args) == (not watch) and args[-2:] == ["--level", "3"]
    if protocol == "API-4":
        assert read_log("is_training") == [not watch] * 2
    else:
        assert read_log("time_scale") == [1 if watch else 20]
    assert read_log("closed") == [True]


def test_statistics_use_their_aggregation_methods():
    with open_env() as env:
        runner = EnvRunner(env, policy, seed=0)
        runner.collect(10)
        assert env.statistics() == {"=clock": 10, "steps": 10, "parity": 0.5}
        runner.collect(1)
        assert env.statistics() == {"=clock": 11, "steps": 1, "parity": 1}


def test_reset_seed_derives_distinct_player_seeds():
    with open_env(env={"players": 2, "reset_seed": 1}) as env:
        seeds = [(step := env.reset(seed)).obs[step.deciding, SEED].tolist() for seed in (1, 2, 1)]
    assert seeds[0] == seeds[2] != seeds[1] and len({*seeds[0]}) == 2
    assert len(read_log("pid")) == 6  # the first reset reused the running players


@both_protocols
def test_nan_is_neither_sent_nor_stored(protocol):
    with open_env(protocol, settings={"nan_at": 2}) as env:
        policies = [lambda obs: np.full((len(obs), 2), np.nan), policy]
        runner = EnvRunner(env, lambda obs: policies[0](obs), seed=0)
        with pytest.raises(NotFiniteError, match="action from the policy"):
            runner.collect(1)
        with pytest.raises(NotFiniteError, match="not sent"):
            env.send(np.full((env.slots, 2), np.nan))
        del policies[0]
        assert len(runner.collect(1).transitions.obs) == 3
        with pytest.raises(NotFiniteError, match="Unity's Echo"):
            runner.collect(1)


def test_receives_step_above_grpc_default_size_limit():
    with open_env("API-4", {"max_agents": 3}, settings={"padding": 400_000}) as env:
        assert env.reset().obs.shape == (3, 400_006)


def test_evaluation_completes_when_agents_are_removed():
    with open_env(scene="docking") as env:
        assert len(list(run_episodes(env, lambda obs: np.ones((len(obs), 2)), 25, seed=0))) == 25


def test_warns_when_no_episode_ends(monkeypatch, caplog):
    monkeypatch.setattr("lit_rl.envs.unity.env.LONG_EPISODE_STEPS", 20)
    monkeypatch.setattr("lit_rl.evaluation.scoring.MAX_EPISODE_LENGTH", 50)
    with open_env(settings={"length": 10**9}) as env, pytest.raises(InputError, match="has not ended"):
        list(run_episodes(env, policy, 1, seed=0))
    assert caplog.text.count("Max Step") == 1
