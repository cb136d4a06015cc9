import pytest
import torch
from lightning.pytorch import Callback
from torch import nn

from lit_rl import InputError
from lit_rl.algorithms import DDPG
from lit_rl.callbacks import SoftUpdate
from lit_rl.errors import NotFiniteError
from lit_rl.networks import Actor, Critic, Normalizer
from lit_rl.training.loop import get_training_loop
from tests.reference_algorithms import (
    ACTIONS,
    OBS,
    assert_matches_reference,
    compute_reference_weights,
    get_weight_matrices,
    make_agent,
    make_random_batches,
    run_updates,
)

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class UpdateRecorder(Callback):
    def on_train_batch_end(self, trainer, agent, metrics, *_):
        self.compiled, self.metrics = get_training_loop(trainer).is_compiled, metrics


def test_eager_update_matches_reference():
    agent, batches, recorder = make_agent(compile=False), make_random_batches(), UpdateRecorder()
    trainer = run_updates(agent, batches, recorder)
    assert_matches_reference(agent, batches)
    assert not recorder.compiled
    assert trainer.global_step == agent.progress.updates == len(batches)
    assert recorder.metrics.keys() == {"critic_loss", "actor_loss", "target_q"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.system
def test_compiled_update_matches_eager_and_reference(device):
    compiled, eager, batches, recorder = (
        make_agent(),
        make_agent(compile=False),
        make_random_batches(),
        UpdateRecorder(),
    )
    run_updates(compiled, batches, recorder, accelerator=device, devices=1)
    run_updates(eager, batches, accelerator=device, devices=1)
    assert recorder.compiled
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), atol=1e-5, rtol=0)
    assert_matches_reference(compiled, batches)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.system
def test_compiled_bfloat16_update_approximates_float32(device):
    agent, batches, recorder = make_agent(), make_random_batches(), UpdateRecorder()
    start = get_weight_matrices(agent)
    run_updates(agent, batches, recorder, precision="bf16-mixed", accelerator=device, devices=1)
    assert recorder.compiled
    for before, actual, exact in zip(
        start, get_weight_matrices(agent), compute_reference_weights(batches), strict=True
    ):
        before, actual, exact = map(nn.utils.parameters_to_vector, (before, actual, exact))
        assert actual.dtype == torch.float32
        assert 1e-4 < (actual - exact).norm() / (exact - before).norm() < 0.25


@pytest.mark.system
def test_second_run_loads_update_from_cache(monkeypatch):
    run_updates(make_agent(), batches := make_random_batches())
    monkeypatch.setattr("lit_rl.compilation.program_cache._build_program", None)
    monkeypatch.setattr("torch._inductor.compile", None)
    run_updates(agent := make_agent(), batches, recorder := UpdateRecorder())
    assert recorder.compiled
    assert_matches_reference(agent, batches)


class SubclassedDDPG(DDPG):
    def actor_loss(self, batch):
        return super().actor_loss(batch)


@pytest.mark.system
def test_update_with_user_code_compiles_through_dynamo_and_is_cached():
    counts, batches = torch._dynamo.utils.counters["aot_autograd"], make_random_batches()
    run_updates(make_agent(SubclassedDDPG), batches)
    hits = counts["autograd_cache_hit"]
    run_updates(agent := make_agent(SubclassedDDPG), batches)
    assert counts["autograd_cache_hit"] == hits + 1
    assert_matches_reference(agent, batches)


@pytest.mark.system
@pytest.mark.parametrize("cls", [DDPG, SubclassedDDPG])
def test_learning_rate_and_tau_change_without_recompiling(cls, skip_code_generation):
    class Freeze(Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            self.compiled = get_training_loop(trainer).is_compiled
            for optimizer in trainer.optimizers:
                optimizer.param_groups[0]["lr"].fill_(0)
            trainer.callbacks[0].tau.fill_(0)

    agent, batches, freeze = make_agent(cls), make_random_batches(), Freeze()
    run_updates(agent, batches, freeze)
    assert freeze.compiled and len(skip_code_generation) == 1
    assert_matches_reference(agent, batches[:2])


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.system)])
def test_torch_optimizers_match_reference(compile):
    class WithTorchAdam(DDPG):
        def configure_optimizers(self):
            self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), self.actor_lr)
            self.critic_optimizer = torch.optim.Adam(
                self.critic.parameters(), self.critic_lr, weight_decay=self.critic_weight_decay
            )
            return [self.actor_optimizer, self.critic_optimizer]

    agent, batches = make_agent(WithTorchAdam, compile=compile), make_random_batches()
    run_updates(agent, batches)
    assert_matches_reference(agent, batches)


def test_saturation_penalty_applies_to_pre_tanh_action():
    agent, [batch] = make_agent(), make_random_batches(1)
    agent.actor.head.bias.data.fill_(2)
    unpenalized, agent.saturation_penalty = agent.actor_loss(batch), 0.5
    pre_tanh = agent.actor.head(agent.actor.body(batch.obs))
    expected = 0.5 * pre_tanh.square().mean()
    torch.testing.assert_close(agent.actor_loss(batch) - unpenalized, expected, atol=1e-3, rtol=0)


def test_soft_update_copies_batch_norm_statistics():
    agent = DDPG(Actor(OBS, ACTIONS, norm="batch"), Critic(OBS, ACTIONS, norm="batch"))
    agent.actor(torch.randn(8, OBS) + 3)
    with torch.no_grad():
        SoftUpdate(tau=0.01).on_update(agent)
    torch.testing.assert_close(list(agent.actor_target.buffers()), list(agent.actor.buffers()))


def test_obs_and_next_obs_are_normalized():
    agent, batches = make_agent(normalizer=Normalizer(OBS), compile=False), make_random_batches()
    agent.normalizer.mean.fill_(3)
    agent.normalizer.scale.fill_(0.5)
    run_updates(
        agent, [batch._replace(obs=2 * batch.obs + 3, next_obs=2 * batch.next_obs + 3) for batch in batches]
    )
    assert_matches_reference(agent, batches)


def test_non_finite_loss_stops_training():
    batches = make_random_batches(2)
    batches[1].reward[0] = torch.inf
    with pytest.raises(NotFiniteError, match="critic_loss is inf after 2 updates"):
        run_updates(make_agent(compile=False), batches)


@pytest.mark.parametrize(("option", "value"), [("precision", "64-true"), ("overfit_batches", 2)])
def test_unsupported_trainer_options_are_rejected(option, value):
    with pytest.raises(InputError, match=option):
        run_updates(make_agent(compile=False), make_random_batches(2), **{option: value})
