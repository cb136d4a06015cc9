"""Eager, compiled and CUDA graph modes, on one and all GPUs and on one CPU core: python -m benchmarks.gpu"""

import torch

from benchmarks.ranks import compare_setups

MODES = {"eager": "compile=false", "compiled": "compile=true", "CUDA graph": "compile=cuda_graph"}


def main() -> None:
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA GPU.")
        return
    setups = {"1 CPU core, compiled": ([], 1)} | {
        f"{count} GPU(s), {name}": (["trainer.accelerator=cuda", mode], count)
        for count in sorted({1, torch.cuda.device_count()})
        for name, mode in MODES.items()
    }
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n{compare_setups(setups, __doc__)}")


if __name__ == "__main__":
    main()
