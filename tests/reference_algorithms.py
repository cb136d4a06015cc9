"""An independent reference DDPG with torch's Adam, and helpers that run an agent on the same batches."""

import torch
from lightning.pytorch import Callback
from torch import nn

from lit_rl.algorithms import DDPG, Batch
from lit_rl.callbacks import SoftUpdate
from lit_rl.data.base import ExperienceDataModule
from lit_rl.data.batch import StackedBatches, TrainingData
from lit_rl.networks import Actor, Critic
from lit_rl.specs import EnvSpec
from lit_rl.training.loop import TrainingLoop
from lit_rl.utils.nested import map_leaves
from tests.helpers import make_trainer

OBS, ACTIONS, ROWS, TAU = 6, 2, 32, 0.05
SETTINGS = {
    "actor_lr": 1e-3,
    "critic_lr": 3e-3,
    "critic_weight_decay": 1e-2,
    "critic_max_grad_norm": 0.3,
    "actor_max_grad_norm": 2e-3,
    "reward_scale": 2.0,
}


def make_agent(cls=DDPG, **settings):
    torch.manual_seed(0)
    return cls(
        Actor(OBS, ACTIONS, hidden=[24, 16]), Critic(OBS, ACTIONS, hidden=[24, 16]), **SETTINGS | settings
    )


def make_random_batches(count=12):
    generator = torch.Generator().manual_seed(1)

    def sample_normal(*shape):
        return torch.randn(ROWS, *shape, generator=generator)

    return [
        Batch(
            sample_normal(OBS),
            sample_normal(ACTIONS).tanh(),
            sample_normal(),
            0.9 * (sample_normal() > -1),
            sample_normal(OBS),
            sample_normal() ** 0,
        )
        for _ in range(count)
    ]


def stack_batches(batches):
    columns = zip(*batches, strict=True)
    return type(batches[0])(*(None if fields[0] is None else torch.stack(fields) for fields in columns))


def get_weight_matrices(agent):
    """The weights of actor, critic and both targets, with the critic's `ConcatLinear` as one matrix."""
    networks = []
    for actor, critic in ((agent.actor, agent.critic), (agent.actor_target, agent.critic_target)):
        w1, b1, feature_weight, b2, action_weight, w3, b3 = critic.parameters()
        networks += [
            list(actor.parameters()),
            [w1, b1, torch.cat([feature_weight, action_weight], 1), b2, w3, b3],
        ]
    return [[weight.detach().cpu().clone() for weight in network] for network in networks]


def compute_reference_weights(batches):
    def mu(weights, s):
        w1, b1, w2, b2, w3, b3 = weights
        return (((s @ w1.T + b1).relu() @ w2.T + b2).relu() @ w3.T + b3).tanh()

    def q(weights, s, a):
        w1, b1, w2, b2, w3, b3 = weights
        return ((torch.cat([(s @ w1.T + b1).relu(), a], 1) @ w2.T + b2).relu() @ w3.T + b3)[:, 0]

    def minimize(loss, weights, optimizer, max_norm):
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, max_norm)
        optimizer.step()

    actor, critic, actor_target, critic_target = get_weight_matrices(make_agent())
    for weight in actor + critic:
        weight.requires_grad_()
    actor_adam = torch.optim.Adam(actor, SETTINGS["actor_lr"])
    critic_adam = torch.optim.Adam(
        critic, SETTINGS["critic_lr"], weight_decay=SETTINGS["critic_weight_decay"]
    )
    for s, a, r, discount, s2, *_ in batches:
        y = SETTINGS["reward_scale"] * r + discount * q(critic_target, s2, mu(actor_target, s2))
        minimize(((q(critic, s, a) - y) ** 2).mean(), critic, critic_adam, SETTINGS["critic_max_grad_norm"])
        minimize(-q(critic, s, mu(actor, s)).mean(), actor, actor_adam, SETTINGS["actor_max_grad_norm"])
        for online, target in zip(actor + critic, actor_target + critic_target, strict=True):
            target.copy_(TAU * online.detach() + (1 - TAU) * target)
    return [actor, critic, actor_target, critic_target]


def assert_matches_reference(agent, batches):
    torch.testing.assert_close(
        get_weight_matrices(agent), compute_reference_weights(batches), atol=1e-5, rtol=0
    )


class FixedBatchDataModule(ExperienceDataModule):
    """Yields two of the given batches per iteration."""

    def __init__(self, batches):
        super().__init__(OBS, ACTIONS)
        self.batches = batches

    def estimate_memory_bytes(self, env_spec, seats):
        return 0

    def allocate(self, env_spec, seats, device, rank, world_size):
        self.device = device

    def get_env_step_count(self, progress):
        return 0

    def sample_batches(self, progress, gamma):
        batches = self.batches[progress.updates :][:2]
        return TrainingData(StackedBatches(self._copy_to_device(stack_batches(batches))))

    def make_example_batch(self):
        return self._copy_to_device(self.batches[0])

    def _copy_to_device(self, batch):
        return map_leaves(lambda field: field.to(self.device, copy=True), batch)

    add_transitions = rank_state = load_rank_state = None


class StopAfterBatches(Callback):
    def on_updates_end(self, trainer, agent):
        trainer.should_stop = agent.progress.updates == len(trainer.datamodule.batches)


def run_updates(agent, batches, *callbacks, **options):
    loop = TrainingLoop(EnvSpec.from_sizes(OBS, ACTIONS, agent.seats))
    trainer = make_trainer(SoftUpdate(tau=TAU), loop, StopAfterBatches(), *callbacks, **options)
    trainer.fit(agent, datamodule=FixedBatchDataModule(batches))
    return trainer
