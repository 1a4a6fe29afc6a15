"""Run on as many threads as PyTorch is told to."""

import torch

from dotfuse.runtime.threads import get_num_threads, set_num_threads


def follow_torch() -> int:
    count = torch.get_num_threads()
    if count != get_num_threads():
        set_num_threads(count)
    return count
