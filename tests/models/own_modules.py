"""Modules as a researcher would write them, knowing nothing of timl."""

import numpy as np
import torch
from torch import nn


class Recurrent(nn.Module):
    """With nn.LSTM, dropout, tied weights, a frozen layer and a parameter that nothing uses."""

    def __init__(self, outputs, width=6):
        super().__init__()
        self.frozen = nn.Linear(2, width).requires_grad_(False)
        self.frozen.bias += np.random.default_rng().normal()  # no seed of torch's makes this the same twice
        self.lstm, self.dropout = nn.LSTM(width, width), nn.Dropout(0.2)
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        self.second.weight = self.first.weight
        self.unused, self.out = nn.Linear(3, 3), nn.Linear(width, outputs)

    def forward(self, x):
        h = self.lstm(self.frozen(x).transpose(0, 1))[0][-1]
        return self.out(self.second(self.dropout(self.first(h).tanh())).tanh())


def repeatable(outputs):
    module = Recurrent(outputs)
    module.frozen.bias.zero_()
    return module


def convolutional(outputs):
    body = nn.Sequential(nn.Conv1d(5, 8, 2), nn.BatchNorm1d(8), nn.Tanh())
    return nn.Sequential(body, nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, outputs))


class LastState(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.gru = nn.GRU(2, outputs, batch_first=True)

    def forward(self, x):
        return self.gru(x)[1][0]


class Waves(torch.utils.data.Dataset):
    def __len__(self):
        return 480

    def __getitem__(self, index):
        label, place = index % 6, index // 6 % 4
        noise = torch.randn(5, 2, generator=torch.Generator().manual_seed(index))
        return (
            torch.sin(label * torch.arange(10.0)).view(5, 2) + 0.2 * noise,
            torch.tensor(label),
            {"place": f"p{place}", "height": place / 4},
        )
