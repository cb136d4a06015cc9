"""Action distributions, against torch.distributions."""

import numpy as np
import pytest
import torch
from torch import distributions as reference

from lit_rl.networks.distributions import Gaussian, TanhGaussian, get_parameter_count, make_distribution
from lit_rl.specs import ActionSpec

ROWS = 64


def make_reference(gaussian_class, mean, log_std):
    normal = reference.Normal(mean.double(), log_std.double().exp())
    if gaussian_class is Gaussian:
        return normal
    return reference.TransformedDistribution(normal, reference.TanhTransform())


@pytest.mark.parametrize("gaussian_class", [Gaussian, TanhGaussian])
@pytest.mark.parametrize(("size", "branches"), [(3, ()), (0, (4,)), (0, (2, 3)), (2, (3, 2))])
@pytest.mark.parametrize("is_masked", [False, True])
def test_log_prob_entropy_and_mode_match_torch(gaussian_class, size, branches, is_masked):
    torch.manual_seed(0)
    spec = ActionSpec(size, branches)
    parameters = 0.2 * torch.randn(ROWS, get_parameter_count(spec))  # tanh must stay invertible in float32
    mask = torch.rand(ROWS, spec.mask_size) > 0.3 * is_masked
    is_valid, *allowed = mask.split([size, *branches], 1)
    for branch in allowed:
        branch[:, 0] |= ~branch.any(1)
    mean, log_std, *logits = parameters.split([size, size, *branches], 1)
    continuous = make_reference(gaussian_class, mean, log_std)
    discrete = [
        reference.Categorical(logits=x.where(m, -torch.inf)) for x, m in zip(logits, allowed, strict=True)
    ]

    distribution = make_distribution(gaussian_class, branches, parameters, mask if is_masked else None)
    action, log_prob = distribution.sample_with_log_prob()
    expected = (is_valid * continuous.log_prob(action[:, :size].double())).sum(1)
    expected += sum(part.log_prob(action[:, size + index]) for index, part in enumerate(discrete))
    assert action.shape == (ROWS, spec.size) and not action[:, :size][~is_valid].any()
    for value in (log_prob, distribution.log_prob(action)):
        torch.testing.assert_close(
            value, expected.float(), atol=1e-3 if gaussian_class is TanhGaussian else 1e-5, rtol=0
        )
    bounded = mean.clamp(-1, 1) if gaussian_class is Gaussian else mean.tanh()
    mode = torch.column_stack([is_valid * bounded, *(part.mode.float() for part in discrete)])
    torch.testing.assert_close(distribution.mode(), mode)
    if gaussian_class is Gaussian:
        entropy = (is_valid * continuous.entropy()).sum(1) + sum(part.entropy() for part in discrete)
        torch.testing.assert_close(distribution.entropy(), entropy.float())


def test_tanh_gaussian_entropy_is_an_unbiased_estimate():
    torch.manual_seed(0)
    mean, log_std = torch.full((100_000, 1), 0.3), torch.full((100_000, 1), -0.5)
    grid = torch.linspace(-0.99999, 0.99999, 20_001, dtype=torch.float64)
    log_density = make_reference(TanhGaussian, mean[0], log_std[0]).log_prob(grid)
    expected = torch.trapezoid(-log_density.exp() * log_density, grid)
    assert TanhGaussian(mean, log_std).entropy().mean() == pytest.approx(expected.item(), abs=0.01)


def test_categorical_samples_follow_probabilities_and_mask():
    logits, mask = torch.tensor([0.1, 0.9, 0.2, 0.5]).log(), torch.tensor([True, False, True, True])
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((100_000, 4), np.float32))
    noise[0] = torch.tensor([-50, 50, -50, -50])
    action = make_distribution(Gaussian, (4,), logits.expand_as(noise), mask.expand_as(noise)).sample(noise)
    counts = action[:, 0].long().bincount()
    assert counts[1] == 0
    np.testing.assert_allclose(counts / 100_000, [1 / 8, 0, 2 / 8, 5 / 8], atol=0.005)
