"""Kernels run on PyTorch's own OpenMP team, so that there are no two sets of workers to spin against each other."""

from collections.abc import Callable

import torch

from dotfuse.runtime.parallel.openmp import share_openmp_team
from dotfuse.runtime.parallel.threads import set_num_threads


def thread_follower() -> Callable[[], object]:
    """What each call runs first, so that `torch.set_num_threads` holds for it."""
    if share_openmp_team():
        return torch.get_num_threads  # on a thread that is new to PyTorch, this sets the size of the team
    return lambda: set_num_threads(torch.get_num_threads())
