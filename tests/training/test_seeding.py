"""A seed makes a run reproducible, whichever generator its environment samples from."""

import random
import time

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from tests.helpers import SMALL, TINY, get_scores

ENV = "tests.fault_injection.RngSourceEnv"


class Jitter(Callback):
    """Lets either thread reach a shared generator first."""

    delay = 0.0

    def on_updates_start(self, trainer, agent):
        time.sleep(Jitter.delay)


def fit_with_source(source, *overrides):
    arguments = *SMALL, "max_steps=300", "callbacks.evaluation={every_steps:100,episodes:2}", *overrides
    return lit_rl.fit("pendulum.yaml", *arguments, env={"id": ENV, "kwargs": {"source": source}})


@pytest.mark.parametrize(
    "source", ["random", "numpy", "np_random", "class space", "new space", "action space", "torch"]
)
def test_seed_reproduces_training_and_evaluation(source, monkeypatch):
    first = fit_with_source(source)
    monkeypatch.setattr(Jitter, "delay", 0.05)
    second = fit_with_source(
        source, "callbacks.evaluation=null", f"callbacks.jitter._target_={__name__}.Jitter"
    )
    assert get_scores(first) == get_scores(second) and len(set(get_scores(first))) == 30
    evaluations = [lit_rl.evaluate(first, episodes=2, allow=[ENV], seed=seed).scores for seed in (0, 0, 1)]
    assert evaluations[0] == evaluations[1] != evaluations[2]


@pytest.mark.system
def test_worker_process_samples_match_main_process():
    assert get_scores(fit_with_source("new space", "env.processes=true")) == get_scores(
        fit_with_source("new space")
    )


def test_caller_rng_states_are_preserved():
    def sample():
        return random.random(), np.random.random(), torch.rand(()).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = sample()
    seed()
    run = fit_with_source("numpy")
    lit_rl.evaluate(run, episodes=1, allow=[ENV])
    lit_rl.resume(run, max_steps=400, allow=[ENV])
    lit_rl.load_policy(run), lit_rl.export(run, "pth"), lit_rl.fit("reacher.yaml", *TINY, max_steps=200)
    assert sample() == expected
