"""The models' names on the hub, and those parts in PyTorch that transformers lacks."""

from typing import Any

import torch
from torch import Tensor, nn

RESNET = "microsoft/resnet-50"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCKS = [(1, 2, 1, 1), (0, 2, 1, 0), (2, 3, 2, 1), (0, 3, 2, 0), (4, 4, 2, 2)]


def sentence_vectors(bert: Any, tokens: Tensor, mask: Tensor) -> Tensor:
    states = bert(input_ids=tokens, attention_mask=mask).last_hidden_state
    means = (states * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True)
    return nn.functional.normalize(means)


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, branches: list[list[nn.Module]]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Sequential(*layers) for layers in branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def inception(width: int) -> nn.Module:
    """Its parameters come in the order of `Inception::parameters`."""
    inputs = 2 * width
    layers = [*unit(1, inputs, 3), nn.MaxPool2d(3, 2, 1)]
    for block in BLOCKS:
        single, small, large, pooled = (channels * width for channels in block)
        stride = 1 if single else 2
        branches = [
            unit(inputs, small, 1) + unit(small, small, 3, stride),
            unit(inputs, large, 1)
            + unit(large, large, 3)
            + unit(large, large, 3, stride),
        ]
        if single:
            branches += [
                unit(inputs, single, 1),
                [nn.AvgPool2d(3, 1, 1), *unit(inputs, pooled, 1)],
            ]
            inputs = single + small + large + pooled
        else:
            branches.append([nn.MaxPool2d(3, 2, 1)])
            inputs += small + large
        layers.append(Block(branches))
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10)
    )
