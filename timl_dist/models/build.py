"""Chooses the backbone."""

from timl_dist.models.backbone import Backbone
from timl_dist.models.config import Inputs, ModelConfig
from timl_dist.models.convolutional import Conv4, YieldCNN
from timl_dist.models.dense import LSTM, MLP


def build_backbone(inputs: Inputs, outputs: int, config: ModelConfig) -> Backbone:
    match config.backbone:
        case "mlp":
            return MLP(inputs, outputs, config)
        case "lstm" | "yield-lstm":
            return LSTM(inputs, outputs, config)
        case "yield-cnn":
            return YieldCNN(inputs, outputs, config)
        case "conv4":
            return Conv4(inputs, outputs, config)
