"""Plain loops as references for `Ensemble` and `PerSeat`, and a recorder of ATen operations."""

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


class LoopedEnsemble(nn.ModuleList):
    def forward(self, *inputs):
        return torch.stack([network(*inputs) for network in self])


class LoopedPerSeat(nn.ModuleList):
    def forward(self, *inputs):
        outputs = [
            network(*(rows[index :: len(self)] for rows in inputs)) for index, network in enumerate(self)
        ]
        return torch.stack(outputs, dim=1).flatten(0, 1)


class OperationRecorder(TorchDispatchMode):
    """`operations` has the name of each operation, and the dtype of its result."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.operations.append((operation.overloadpacket.__name__, getattr(result, "dtype", None)))
        return result
