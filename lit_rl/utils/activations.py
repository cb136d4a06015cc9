"""The supported activation functions. No torch, so that config validation and `--help` can list them."""

# Config name -> class name in `torch.nn`. `policy.pth` stores an index into this: only append.
ACTIVATIONS = {"relu": "ReLU", "leaky_relu": "LeakyReLU", "elu": "ELU", "silu": "SiLU", "tanh": "Tanh"}
