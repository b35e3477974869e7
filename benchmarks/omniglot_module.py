"""The network of omniglot.yaml as a user would write it, with `nn.Conv2d`."""

from torch import nn


def make() -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(n, 64, 3, 2, 1), nn.GroupNorm(1, 64, affine=False), nn.ReLU()) for n in (1, 64, 64, 64)
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 5))
