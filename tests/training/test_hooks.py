import pytest
from lightning.pytorch import Callback

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms import DDPG
from lit_rl.callbacks import Collector, RLCallback
from lit_rl.data.replay import ReplayDataModule
from lit_rl.data.schedule import Schedule
from lit_rl.training.hooks import CallbackList
from tests.helpers import TINY, make_small_agent, make_trainer
from tests.toy_envs import EchoEnv

STARTUP = [
    "validate_components",
    "setup",
    "on_fit_start",
    "on_compile_start",
    "on_compile_end",
    "on_train_start",
]
BEFORE_UPDATES = ["on_train_batch_start", "on_updates_start"]
AFTER_UPDATES = ["on_updates_end", "on_collected", "on_episode_end", "on_train_batch_end"]
SHUTDOWN = ["on_train_end", "on_fit_end", "teardown"]


@pytest.mark.parametrize("base", [Callback, RLCallback])
@pytest.mark.parametrize("policy_lag", [0, 1])
def test_hooks_run_in_the_documented_order(base, policy_lag):
    calls, env = [], EchoEnv(length=2)
    names = {*STARTUP, *BEFORE_UPDATES, "on_update", "on_compiled", *AFTER_UPDATES, *SHUTDOWN}
    methods = {name: lambda *_, name=name, **__: calls.append(name) for name in names}
    replay = ReplayDataModule(1, 1, schedule=Schedule(env_steps=2, updates=2, warmup_steps=0), batch_size=4)
    collector = Collector(env, max_episodes=2, policy_lag=policy_lag)
    make_trainer(collector, type("Recorder", (base,), methods)()).fit(make_small_agent(env), replay)
    iterations = [*BEFORE_UPDATES, *AFTER_UPDATES, *BEFORE_UPDATES, "on_update", "on_update", *AFTER_UPDATES]
    assert calls == [*STARTUP, *iterations, *SHUTDOWN]


@pytest.mark.parametrize("base", [Callback, RLCallback])
@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("on_episode_ended", lambda *_: None, "Did you mean 'on_episode_end'"),
        ("on_train_batch_ends", lambda *_: None, "Did you mean 'on_train_batch_end'"),
        ("rank_states", lambda *_: None, "Did you mean 'rank_state'"),
        ("rank_state", lambda *_: None, "both rank_state and load_rank_state"),
        ("on_episode_end", lambda self, episode: None, r"must take \(trainer, agent, episode\)"),
    ],
)
def test_invalid_hook_is_rejected(base, name, method, message):
    with pytest.raises(InputError, match=message):
        CallbackList([type("Invalid", (base,), {name: method})()])


class Misspelt(Callback):
    def on_epsiode_end(self, trainer, agent, episode):
        pass


def test_misspelt_hook_is_rejected_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r"Misspelt\.on_epsiode_end is not a hook"):
        lit_rl.fit("reacher.yaml", *TINY, f"callbacks.extra._target_={__name__}.Misspelt", run_dir="run")
    assert not (tmp_path / "run").exists()


class Annotated(Callback):
    def __init__(self, agent: NotImported = None):  # noqa: F821
        pass

    def on_train_batch_end(self, trainer, agent, metrics, *_):
        agent.log("constant", 1.0, on_epoch=True)

    def on_episode_end(self, trainer, agent: NotImported, episode):  # noqa: F821
        pass

    def rank_state(self):
        return [1]

    def load_rank_state(self, state):
        Annotated.state = state


def test_callback_with_deferred_annotations_logs_and_resumes():
    run = lit_rl.fit("reacher.yaml", *TINY, f"callbacks.extra._target_={__name__}.Annotated", max_steps=200)
    assert lit_rl.resume(run, max_steps=400).summary["steps"] == 400 and Annotated.state == [1]


def test_environment_is_idle_in_on_updates_end():
    class Probe(Callback):
        def on_updates_end(self, trainer, agent):
            step_counts.append(env.clock)

    env, step_counts = EchoEnv(delays=[0.01] * 9), []
    replay = ReplayDataModule(1, 1, schedule=Schedule(env_steps=3))
    make_trainer(Probe(), Collector(env, max_steps=36, policy_lag=1)).fit(make_small_agent(env), replay)
    assert step_counts == [3, 6, 9]


@pytest.mark.parametrize(("base", "name"), [(EchoEnv, "kept"), (DDPG, "target_pairs")])
def test_override_under_a_former_name_is_rejected(base, name):
    with pytest.raises(InputError, match=f"Outdated.{name} must be renamed"):
        type("Outdated", (base,), {name: ()})
