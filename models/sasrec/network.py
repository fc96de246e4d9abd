"""SASRec's layers. Attention knows how far back a step lies, not its place, so a history can be cut anywhere."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.neural.noise import Dropout
from thawline.models.neural.sampling import LEFT_OUT
from thawline.models.sasrec.settings import SasRecSettings
from thawline.models.tables import random_table


class Layer(nn.Module):
    def __init__(self, config: SasRecSettings) -> None:
        super().__init__()
        width, self.heads = config.dimensions, config.heads
        self.projections = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mixed = nn.Sequential(nn.Linear(width, width), Dropout(config.dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), Dropout(config.dropout)
        )
        # Each head starts out preferring recent steps, and each less than the one before.
        self.by_distance = nn.Parameter(
            -torch.outer(0.5 ** torch.arange(self.heads), torch.arange(config.length).log1p())
        )

    def forward(self, steps: Tensor, distance: Tensor, is_visible: Tensor) -> Tensor:
        queries, keys, values = self.projections(steps).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        bias = torch.where(is_visible[:, None], self.by_distance[:, distance], LEFT_OUT)
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        steps = steps + self.mixed(attended.transpose(1, 2).flatten(2))
        return steps + self.feed_forward(steps)  # type: ignore[no-any-return]


class Transformer(nn.Module):
    def __init__(self, config: SasRecSettings) -> None:
        super().__init__()
        self.sharpness = config.sharpness
        self.entry = nn.Sequential(nn.LayerNorm(config.dimensions), Dropout(config.dropout))
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, steps: Tensor, users: Tensor) -> Tensor:
        """[rows, length, d] -> the same: what to expect after each step. A row may hold several users' steps."""
        places = torch.arange(steps.shape[1], device=steps.device)
        distance = places[:, None] - places
        is_visible = (users[:, :, None] == users[:, None]) & (distance >= 0)
        steps = self.entry(steps)
        for layer in self.layers:
            steps = layer(steps, distance.clamp(min=0), is_visible)
        return self.sharpness * functional.normalize(steps, dim=2)


class SasRecNetwork(nn.Module):
    def __init__(self, config: SasRecSettings, n_items: int, n_attributes: int) -> None:
        super().__init__()
        self.items = random_table(n_items, config.dimensions, 0.02)
        self.attributes = random_table(n_attributes, config.dimensions, 0.05)
        self.transformer = Transformer(config)
        self.popularity = nn.Parameter(torch.tensor([0.5]))  # how much an item's log number of clicks adds
