"""Resume states that format 4 wrote, whose rows have no indices and no masks."""

import shutil

import torch
from lightning.pytorch import Callback

import lit_rl
from tests.helpers import ROOT


class ReplayProbe(Callback):
    def on_train_end(self, trainer, agent):
        replay = trainer.datamodule
        ReplayProbe.fields = replay.layout.unpack(replay.buffer[:])


def resume_twice(name):
    """The second time reads what the first wrote, in the current format. Returns the replay's fields."""
    run = shutil.copytree(ROOT / "tests/stored_runs/resumable" / name, "run")
    lit_rl.resume(run, max_steps=120, allow=["mpe/simple_speaker_listener-v4"])
    lit_rl.resume(run, f"callbacks.probe._target_={__name__}.ReplayProbe", max_steps=160)
    return ReplayProbe.fields


def test_pending_n_step_returns_continue():
    discount = resume_twice("n_step_4")["discount"]
    assert len(discount) >= 160 - 2 * 2 and discount.unique().tolist() == [0, 0.5**3]


def test_padded_actions_get_a_mask():
    fields = resume_twice("padding_4")
    expected = torch.tensor([[True] * 3 + [False] * 2, [True] * 5])
    assert len(fields["action"]) >= 80 - 2
    assert (fields["action_mask"] == expected).all() and (fields["next_action_mask"] == expected).all()
