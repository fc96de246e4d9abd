"""The random numbers of a step. PyTorch makes one from each draw, which on a CPU costs more than a layer does."""

import torch
from torch import Tensor, nn


def uniform_like(tensor: Tensor) -> Tensor:
    """Between 0 and 1, and neither. Each 64-bit draw gives four."""
    draws = torch.empty(-(-tensor.numel() // 4), dtype=torch.int64, device=tensor.device).random_(-(2**63), None)
    return draws.view(torch.int16)[: tensor.numel()].view(tensor.shape).float().add_(2**15 + 0.5).div_(2**16)


def dropout(tensor: Tensor, share: float, is_training: bool) -> Tensor:
    if not (is_training and share):
        return tensor
    return tensor * uniform_like(tensor).ge_(share).div_(max(1 - share, 1e-9))


class Dropout(nn.Dropout):
    def forward(self, tensor: Tensor) -> Tensor:
        return dropout(tensor, self.p, self.training)
