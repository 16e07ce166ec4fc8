"""ResNet-50 and the transformer in PyTorch, as someone who wants speed writes them, replayed as CUDA graphs."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Bottleneck(nn.Module):
    """As in Keras, the first convolution strides. Batch norms are folded into weights and biases."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            nn.Conv2d(inputs, width, 1, stride),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else nn.Conv2d(inputs, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, layout: torch.memory_format) -> None:
        super().__init__()
        stack = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        inputs = 64
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for block in range(blocks):
                stack.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
                inputs = 4 * width
        self.body = nn.Sequential(*stack).to(memory_format=layout)
        self.head = nn.Linear(inputs, 1000)
        self.layout = layout

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = images.permute(0, 3, 1, 2).to(self.head.weight.dtype).contiguous(memory_format=self.layout)
        return self.head(self.body(x).mean((2, 3)))


class Block(nn.Module):
    """One product makes the queries, keys and values, and attention is fused."""

    def __init__(self) -> None:
        super().__init__()
        self.spread, self.mix = nn.Linear(512, 3 * 512), nn.Linear(512, 512)
        self.expand, self.shrink = nn.Linear(512, 2048), nn.Linear(2048, 512)
        self.first_norm, self.second_norm = nn.LayerNorm(512), nn.LayerNorm(512)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.spread(x).unflatten(2, (3, 8, 64)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.mix(attended))
        return self.second_norm(x + self.shrink(functional.gelu(self.expand(x))))


def forms_of(name: str) -> list[nn.Module]:
    if name == "resnet50":
        return [ResNet(torch.channels_last), ResNet(torch.contiguous_format)]
    return [nn.Sequential(nn.Embedding(30_000, 512), *(Block() for _ in range(4)))]


def median_ms(step: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


@torch.inference_mode()
def time_form(network: nn.Module, array: np.ndarray, seconds: float) -> tuple[float, float]:
    x = torch.from_numpy(array)
    staged, on_gpu = x.pin_memory(), x.cuda()
    for _ in range(2):
        network(on_gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = network(on_gpu).float()
    result = y.cpu().pin_memory()

    def step(stages: bool) -> None:
        on_gpu.copy_(staged.copy_(x) if stages else x, non_blocking=True)
        graph.replay()
        result.copy_(y, non_blocking=True)

    whole = min(median_ms(lambda: step(True), seconds), median_ms(lambda: step(False), seconds))
    return whole, median_ms(graph.replay, seconds)


def time_pytorch(name: str, array: np.ndarray, precision: str, seconds: float) -> tuple[float, float]:
    """Milliseconds from host array to host array, and of the replay alone. Each is that of the best form."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    with torch.device("cuda"):
        forms = [
            form.eval().to(torch.half if precision == "half" else torch.float) for form in forms_of(name)
        ]
    wholes, replays = zip(*(time_form(form, array, seconds) for form in forms), strict=True)
    return min(wholes), min(replays)
