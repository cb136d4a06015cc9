import numpy as np
import pytest

from lit_rl.data.noise import GaussianNoise, OrnsteinUhlenbeckNoise


def test_gaussian_noise_is_independent_per_slot_and_action():
    noise = GaussianNoise(scale=0.3)
    noise.start((2, 2), np.random.default_rng(0))
    samples = np.array([noise.sample(slice(None)).ravel() for _ in range(5000)])
    np.testing.assert_allclose(samples.T @ samples / 5000, 0.09 * np.eye(4), atol=0.006)


def test_ornstein_uhlenbeck_noise_has_closed_form_moments_and_resets():
    noise, all_slots = OrnsteinUhlenbeckNoise(theta=0.25, sigma=0.3), slice(None)
    noise.start((20_000, 1), np.random.default_rng(0))
    *_, before, last = (noise.sample(all_slots)[:, 0] for _ in range(40))
    assert last.mean() == pytest.approx(0, abs=0.01)
    assert last.var() == pytest.approx(0.3**2 / (1 - 0.75**2), rel=0.03)
    assert np.corrcoef(before, last)[0, 1] == pytest.approx(0.75, abs=0.01)
    noise.reset(np.arange(20_000) < 10_000)
    restarted, ongoing = noise.sample(all_slots).reshape(2, -1)
    assert (restarted.std(), ongoing.std()) == pytest.approx((0.3, last.std()), rel=0.03)
