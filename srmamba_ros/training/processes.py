"""This process's place among those of `torchrun`."""

from torch import distributed


def is_distributed() -> bool:
    """Some Jetson builds of PyTorch have nothing in `torch.distributed` but `is_available`."""
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if is_distributed() else 0
