import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from lit_rl import InputError, Run
from lit_rl.callbacks import (
    BestCheckpoint,
    Collector,
    HorizonGrowth,
    LastCheckpoint,
    LearningRateDecay,
    NoiseDecay,
    Records,
    SolveDetection,
)
from lit_rl.data.noise import GaussianNoise
from lit_rl.data.replay import ReplayDataModule
from lit_rl.data.schedule import Schedule
from lit_rl.errors import Interrupted
from tests.helpers import TINY, load_weights, make_small_agent, make_trainer
from tests.toy_envs import ScriptedScoreEnv


def train(env, episodes, *callbacks, ckpt_path=None, **options):
    agent = make_small_agent(env, actor_lr=1e-4)
    replay = ReplayDataModule(1, 1, schedule=Schedule(warmup_steps=0), capacity=100, batch_size=2)
    trainer = make_trainer(Collector(env, max_episodes=episodes), *callbacks, **options)
    trainer.fit(agent, replay, ckpt_path=ckpt_path)
    return agent.progress


@pytest.mark.parametrize(
    ("scores", "solved"),
    [([9, 9, 9, 9], 3), ([0, 2, 2, 2, 2], 4), ([5, 0, 0, 1, 1], None), ([0, 0, 0, 6, 0, 0, 0], 4)],
)
@pytest.mark.parametrize("stop", [True, False])
def test_solved_episode_ends_first_full_window_at_threshold(scores, solved, stop):
    env = ScriptedScoreEnv(scores, solved_score=2, window=3)
    progress = train(env, len(scores), SolveDetection(env, stop_when_solved=stop))
    assert progress.solved_episode == solved
    assert progress.episodes == (solved if stop and solved else len(scores))


def test_rolling_mean_monitor_requires_full_window():
    env = ScriptedScoreEnv([1, 2, 12, 0, 4, 0, 0], window=4)
    train(
        env, 7, BestCheckpoint("run", monitor="rolling_mean"), Records("run", env), enable_checkpointing=True
    )
    assert [episode.rolling_mean for episode in Run("run").episodes] == [1, 1.5, 5, 3.75, 4.5, 4, 1]
    assert torch.load("run/best.ckpt")["lit_rl"]["progress"]["episodes"] == 5
    assert Run("run").summary["best"]["score"] == 4.5


def test_horizon_growth_increases_discount_of_new_transitions():
    class Recorder(Callback):
        def on_train_end(self, trainer, agent):
            self.discounts = trainer.datamodule.buffer[:][:, 0, 3].tolist()

    train(ScriptedScoreEnv([0] * 5), 5, HorizonGrowth(over=2, minimum=0.002), recorder := Recorder())
    assert recorder.discounts == pytest.approx([0.99, 0.994, 0.998, 0.998, 0.998])


def test_best_checkpoint_ignores_scores_before_first_update():
    train(
        ScriptedScoreEnv([9, 0, 1, 2, 0], window=1),
        5,
        BestCheckpoint("run", monitor="rolling_mean"),
        enable_checkpointing=True,
    )
    assert torch.load("run/best.ckpt")["lit_rl"]["progress"]["episodes"] == 4


def test_pending_best_weights_are_written_on_exception():
    class RaiseError(Callback):
        def on_train_batch_start(self, trainer, agent, *_):
            head_weights.append(agent.actor.head.weight.detach().clone())
            if agent.progress.episodes == 6:
                raise RuntimeError("failed")

    head_weights = []
    with pytest.raises(RuntimeError, match="failed"):
        env = ScriptedScoreEnv([1, 2, 3, 4, 0, 0], window=1)
        train(env, 9, BestCheckpoint("run", monitor="rolling_mean"), RaiseError(), enable_checkpointing=True)
    saved = torch.load("run/checkpoint_actor.pth")["head.weight"]
    assert saved.equal(head_weights[4]) and not saved.equal(head_weights[6])


def test_plain_trainer_does_not_overwrite_run():
    env = ScriptedScoreEnv([1, 2])
    train(env, 1, Records("run", env))
    with pytest.raises(InputError, match="already contains a run"):
        train(env, 1, Records("run", env))
    assert [episode.score for episode in Run("run").episodes] == [1]


@pytest.mark.filterwarnings("error:.*not resumable")
def test_plain_trainer_resumes_mid_epoch_without_warning():
    class RaiseError(Callback):
        def on_train_batch_start(self, trainer, agent, *_):
            if agent.progress.episodes == 3 and not trainer.ckpt_path:
                raise RuntimeError("failed")

    def fit(**options):
        callbacks = LastCheckpoint("run", every_steps=1), RaiseError()
        return train(ScriptedScoreEnv([0] * 5), 5, *callbacks, enable_checkpointing=True, **options)

    with pytest.raises(RuntimeError, match="failed"):
        fit()
    assert fit(ckpt_path="run/last.ckpt").episodes == 5
    assert torch.load("run/last.ckpt")["loops"]["fit_loop"]["state_dict"] == {"combined_loader": [{}]}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"factor": 0.5}, [0.8, 0.4, 0.2, 0.2, 0.2]), ({"over": 3}, [0.8, 0.6, 0.4, 0.2, 0.2])],
)
def test_noise_decay(settings, expected):
    noise, scales = GaussianNoise(scale=0.8), []

    class Recorder(Callback):
        def on_episode_end(self, *_):
            scales.append(noise.scale)

    train(ScriptedScoreEnv([0] * 5), 5, NoiseDecay(noise, minimum=0.2, **settings), Recorder())
    assert scales == pytest.approx(expected)


def test_decay_per_score_tracks_latest_episode_score():
    noise, scales = GaussianNoise(scale=1.0), []

    class Recorder(Callback):
        def on_episode_end(self, *_):
            scales.append(noise.scale)

    train(
        ScriptedScoreEnv([1, 9, -3, 2, 0]),
        5,
        NoiseDecay(noise, per="score", over=2.5, minimum=0.5),
        Recorder(),
    )
    assert scales == pytest.approx([1.0, 0.8, 0.5, 1.0, 0.6])


def test_learning_rate_decay_uses_each_optimizers_initial_value():
    learning_rates = []

    class Recorder(Callback):
        def on_episode_end(self, trainer, *_):
            learning_rates.extend(float(optimizer.param_groups[0]["lr"]) for optimizer in trainer.optimizers)

    train(ScriptedScoreEnv([0] * 3), 3, LearningRateDecay(factor=0.5, minimum=4e-5), Recorder())
    assert learning_rates == pytest.approx([1e-4, 1e-3, 5e-5, 5e-4, 4e-5, 2.5e-4])


class NoteWriter(Callback):
    def __init__(self, run_dir, env, text):
        self.path, self.text = Path(run_dir, "notes.txt"), f"{text} {env.slots}"

    def on_episode_end(self, trainer, agent, episode):
        self.path.write_text(f"{self.text} {episode.episode}")


class HardUpdate(Callback):
    def on_update(self, agent):
        for network, target in agent.get_target_pairs():
            target.load_state_dict(network.state_dict())


def test_config_adds_replaces_and_removes_callbacks():
    run = lit_rl.fit(
        "reacher.yaml",
        *TINY,
        "max_episodes=1",
        f"callbacks.notes._target_={__name__}.NoteWriter",
        "callbacks.notes.text=arms",
        f"callbacks.soft_update._target_={__name__}.HardUpdate",
        "~callbacks.soft_update.tau",
        "callbacks.best_checkpoint=null",
    )
    assert (run.path / "notes.txt").read_text() == "arms 2 1"
    assert load_weights(run)["critic.head.weight"].equal(load_weights(run)["critic_target.head.weight"])
    assert not (run.path / "best.ckpt").exists()


class RaiseSigint(Callback):
    def on_update(self, agent):
        if agent.progress.updates == 4 and not hasattr(self, "raised"):
            self.raised = signal.raise_signal(signal.SIGINT)


def test_sigint_finishes_iteration_and_saves_checkpoint():
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(Interrupted, match="saved in run"):
        lit_rl.fit("reacher.yaml", *TINY, f"callbacks.key._target_={__name__}.RaiseSigint", run_dir="run")
    assert Run("run").summary["updates"] == torch.load("run/last.ckpt")["global_step"] == 6
    assert signal.getsignal(signal.SIGINT) is handler


def test_action_saturation_is_fraction_of_actions_at_bounds():
    """An untrained actor outputs nearly 0, so actions are the noise: P(|N(0, 1)| > 0.99) = 0.322."""
    noise_only = "datamodule.schedule.warmup_steps=1e6", "exploration.scale=1.0", "callbacks.noise_decay=null"
    run = lit_rl.fit(
        "reacher.yaml", *TINY, *noise_only, "callbacks.statistics.every_steps=2000", max_steps=4000
    )
    rows = [row for row in run.statistics if row.name == "action_saturation"]
    assert [row.steps for row in rows] == [2000, 4000]
    assert [row.value for row in rows] == pytest.approx([0.322] * 2, abs=0.02)
