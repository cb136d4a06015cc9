import pytest
import torch

from lit_rl import InputError
from lit_rl.training.hardware import choose_accelerator, choose_precision


def test_mps_is_used_only_when_requested(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_accelerator("auto", 1) == "cpu"
    assert choose_accelerator("mps", 1) == "mps"
    with pytest.raises(InputError, match="this machine has 0"):
        choose_accelerator("gpu", 1)


@pytest.mark.parametrize(
    ("features", "precision"),
    [({"avx2": True}, "32-true"), ({"avx512_bf16": True}, "bf16-mixed"), ({"amx_bf16": True}, "bf16-mixed")],
)
def test_auto_precision_requires_native_bfloat16(features, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert choose_precision("auto", "cpu") == precision
    assert choose_precision("32-true", "cpu") == "32-true"
