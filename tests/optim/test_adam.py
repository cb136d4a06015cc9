import copy

import torch
from torch import nn

from lit_rl.algorithms import Adam


def test_adam_matches_torch_across_state_dict_round_trips():
    torch.manual_seed(0)
    param, reference_param = (nn.Parameter(torch.ones(5)) for _ in range(2))
    options = {"lr": 0.1, "betas": (0.8, 0.95), "weight_decay": 0.1}
    adam, reference = Adam([param], **options), torch.optim.Adam([reference_param], **options)
    for _ in range(20):
        param.grad = reference_param.grad = torch.randn(5)
        adam.step()
        reference.step()
        saved, adam = copy.deepcopy(adam.state_dict()), Adam([param])
        adam.load_state_dict(saved)
    torch.testing.assert_close(param, reference_param)
