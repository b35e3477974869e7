"""The task encoder: from metadata to FiLM vectors."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from timl_dist.models.layers import drop, per_layer

WIDTHS = (32, 64, 128)
CHANNELS_PER_GROUP = 16


class TaskEncoder(nn.Module):
    dropped = WIDTHS

    def __init__(self, metadata_width: int, modulated: Sequence[int]) -> None:
        super().__init__()
        self.linears = nn.ModuleList(map(nn.Linear, (metadata_width, *WIDTHS), WIDTHS))
        self.norms = nn.ModuleList(nn.GroupNorm(width // CHANNELS_PER_GROUP, width) for width in WIDTHS)
        # The paper's scale and shift heads, side by side. They start at the identity.
        self.heads = nn.Linear(WIDTHS[-1], 2 * sum(modulated))
        nn.init.zeros_(self.heads.weight)
        nn.init.zeros_(self.heads.bias)

    def forward(self, metadata: Tensor, keep: Tensor) -> Tensor:
        """(n, metadata_width) -> (n, 2 * sum(modulated))."""
        h = metadata
        for linear, norm, mask in zip(self.linears, self.norms, per_layer(keep, WIDTHS), strict=True):
            h = drop(norm(F.gelu(linear(h))), mask)
        return self.heads(h)
