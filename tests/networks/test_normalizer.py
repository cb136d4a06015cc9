"""Observation and reward normalization."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import torch

import lit_rl
from lit_rl.networks import Normalizer
from tests.helpers import SMALL, TINY, get_scores, load_weights
from tests.interruptions import ROLLOUTS
from tests.reference_algorithms import OBS, make_agent


def update_normalizer(normalizer, obs, batch_size=50):
    for batch in torch.as_tensor(obs, dtype=torch.float32).split(batch_size):
        normalizer.add_moments(normalizer.compute_moments(batch))
    return normalizer


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_standardization_is_invariant_to_scale_and_offset(seed, whiten):
    rng = np.random.default_rng(seed)
    unscaled = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4))
    unit = 10.0 ** rng.integers(-25, 25, 4)
    scaled = torch.tensor(unit * (unscaled + rng.choice([0, 1e3, -1e4], 4)), dtype=torch.float32)
    expected = update_normalizer(Normalizer(4, whiten=whiten), unscaled)(torch.tensor(unscaled).float())
    torch.testing.assert_close(
        update_normalizer(Normalizer(4, whiten=whiten), scaled)(scaled), expected, atol=0.02, rtol=0
    )


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("constant", [0, -1, 0.1, 3e-20, 1e30])
def test_constant_feature_is_ignored_at_any_value(constant, whiten):
    obs = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32)
    obs[:, 1] = constant
    obs[::7, 1] = np.nextafter(obs[0, 1], np.float32(np.inf))  # rounding
    normalizer, obs = update_normalizer(Normalizer(3, whiten=whiten), obs), torch.tensor(obs[:9])
    perturbed = obs + torch.tensor([0, 1, 0]) * torch.logspace(-6, 2, 9)[:, None]
    assert normalizer(perturbed).equal(normalizer(obs)) and normalizer(obs)[:, 1].abs().max() < 1e-6


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("freeze_after", [None, 4000])
def test_feature_that_varies_late_is_standardized(freeze_after, whiten):
    obs = np.random.default_rng(0).normal(size=(55_000, 2)) * [1, 1e-3]
    obs[:50_000, 1] = 0
    normalizer = update_normalizer(Normalizer(2, whiten=whiten, freeze_after=freeze_after), obs[:50_000], 500)
    first_scale = normalizer.scale[0].item()
    update_normalizer(normalizer, obs[50_000:])
    assert normalizer(torch.tensor(obs[50_000:]).float()).std(0).tolist() == pytest.approx([1, 1], abs=0.2)
    assert normalizer.frozen == (normalizer.scale[0] == first_scale) == bool(freeze_after)


def test_warm_start_uses_new_value_of_constant_feature(finished_run):
    run = lit_rl.fit("reacher.yaml", *TINY, init_from=finished_run, max_steps=400, env={"goal_height": 0})
    new = load_weights(run)
    assert (new["normalizer.mean"][27], new["normalizer.scale"][27]) == (0, 0)
    torch.testing.assert_close(new["normalizer.whitening"][27], torch.eye(33)[27])


def test_unfreeze_adapts_to_new_distribution():
    normalizer = update_normalizer(
        Normalizer(1, freeze_after=1000), np.random.default_rng(0).normal(size=(1000, 1))
    )
    normalizer.unfreeze()
    update_normalizer(normalizer, 100 * np.random.default_rng(1).normal(size=(1000, 1)))
    assert 1 / normalizer.scale.item() == pytest.approx(100 / 2**0.5, rel=0.1) and normalizer.frozen


@pytest.mark.parametrize("algorithm", ["sac", "td3", "d4pg", "ppo"])
def test_learning_is_invariant_to_reward_and_observation_scale(algorithm):
    overrides = (
        [*ROLLOUTS, "datamodule.steps=200", "datamodule.batch_size=16"]
        if algorithm == "ppo"
        else [*SMALL, "datamodule.schedule.updates=10"]
    )
    runs = []
    for reward_unit, obs_unit in ((1, 1), (2**-10, 2**-24), (2**20, 2**24)):  # exact in binary
        kwargs = {"reward_unit": float(reward_unit), "obs_unit": float(obs_unit)}
        settings = {"env": {"id": "tests.fault_injection.TargetEnv", "kwargs": kwargs}, "max_steps": 500}
        run = lit_rl.fit(
            "pendulum.yaml", f"algorithm={algorithm}", *overrides, "callbacks.evaluation=null", **settings
        )
        runs.append(load_weights(run)["actor.head.weight"])
        assert run.summary["updates"] >= 20 and len(get_scores(run)) == 50
    for other in runs[1:]:  # the first iteration acts before there are statistics
        assert (other - runs[0]).norm() < 0.2 * runs[0].norm()


def test_normalizer_statistics_cover_all_batches():
    torch.manual_seed(0)
    obs, normalizer = torch.randn(500, 3) * torch.tensor([1, 30, 0]) + 1000, Normalizer(3)
    for batch in obs.split([1, 0, 99, 400]):
        normalizer.add_moments(normalizer.compute_moments(batch))
    expected = ((obs - obs.mean(0)) / obs.std(0, correction=0)).nan_to_num()
    torch.testing.assert_close(normalizer(obs), expected, atol=1e-3, rtol=0)


def test_whitening_applies_inverse_square_root_of_correlation():
    torch.manual_seed(0)
    position, step = torch.randn(2, 500)
    obs = torch.stack([position, position + 0.3 * step, 30 * step + 5, torch.ones(500)], dim=1)
    normalizer = Normalizer(4, whiten=True)
    for batch in obs.split([1, 0, 99, 400]):
        normalizer.add_moments(normalizer.compute_moments(batch))
    standardized = ((obs - obs.mean(0)) / obs.std(0, correction=0)).nan_to_num().double().numpy()
    root = scipy.linalg.sqrtm(standardized.T @ standardized / 500 + 0.01 * np.eye(4))
    np.testing.assert_allclose(normalizer(obs), standardized @ np.linalg.inv(root), atol=1e-3)


def test_frozen_normalizer_keeps_its_statistics():
    agent = make_agent(normalizer=Normalizer(OBS, freeze_after=20))
    for value in (1.0, 3.0, 100.0):
        agent.update_normalizers(SimpleNamespace(obs=np.full((10, OBS), value, np.float32)))
    assert agent.normalizer.mean.tolist() == [2] * OBS


def test_feature_that_varies_after_others_have_frozen_is_noticed():
    normalizer, obs = Normalizer(2, freeze_after=100), torch.randn(200, 2) * torch.tensor([1, 0]) + 3
    for _ in range(3):
        normalizer.add_moments(normalizer.compute_moments(obs))
    assert normalizer.scale[1] == 0 and not normalizer.compute_moments(obs).any()
    normalizer.add_moments(normalizer.compute_moments(varied := torch.randn(50, 2) + 3))
    expected = torch.cat([obs[:50, 1], varied[:, 1]]).std(correction=0)
    torch.testing.assert_close(1 / normalizer.scale[1], expected)
