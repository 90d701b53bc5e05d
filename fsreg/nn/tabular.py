"""A backbone and a kernel for tables. Their priors make a linear mixed model of few rows, and a deep kernel of many."""

import math

import torch
from torch import Tensor, nn

from fsreg.blueprint import Recorded
from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.nn.kernels import Kernel
from fsreg.nn.regressor import DataSummary

_GATE_RATE = 3.0  # gates learn this much faster than the layers, and so drop a useless input before it is memorised
_FEATURE_SCALE = 3.0  # brings the starting features near the size of the inputs
_MODULATING = 3
_BLUR = 0.7
_OVERHANG = 1.0  # of an input's range


def sparse_prior(log_weights: Tensor) -> Tensor:
    """−log p of Student's t: most weights stay near their start, and a few may vanish or grow at little cost."""
    return 2 * (log_weights.square() / 3).log1p().sum()


class TabularNet(Recorded, nn.Module):
    """The inputs, each times a learned gate, and beside them features from a small network.

    The network also sees learned waves of each number, which let it bend sharply. In training
    it sees an input that is constant within tasks through noise, so that it cannot tell the tasks apart and memorise
    them. The waves stop at the ends of the training range, and the rest some way past them.

    Args:
        widths: Units in each hidden layer.
        features: The network's outputs, beside three more that start at zero, for a GP's `modulation`.
        waves: Waves of each input that has more than two values.
    """

    numbers: Tensor
    start: Tensor
    ends: Tensor
    limits: Tensor
    varies: Tensor
    units: Tensor

    def __init__(self, *, widths: tuple[int, ...] | list[int] = (48, 48), features: int = 4, waves: int = 4) -> None:
        super().__init__()
        if not widths or min(*widths, features, waves) < 1:
            raise InputError("a TabularNet's widths, features and waves must be at least 1")
        self.sizes, self.waves = [*widths, features + _MODULATING], waves

    def build(self, data: DataSummary) -> int:
        """Create the parameters, and return the width of the output."""
        if len(data.shape) > 1:
            raise InputError("the backbone TabularNet takes vectors, and not images")
        # A single task's support holds all its rows, so the GP can do what the network would only memorise.
        self.decay = 8.0 if data.single_task else 0.5 + 150 / max(data.training_points, 50)
        inputs = data.shape[0]
        low, high = torch.tensor(data.x_range or [[-3.0] * inputs, [3.0] * inputs], dtype=torch.float32)
        binary = torch.zeros(inputs, dtype=torch.bool).index_fill(0, torch.tensor(data.binary or []).long(), True)
        overhang = _OVERHANG * (high - low)
        self.register_buffer("ends", torch.stack([low, high])[:, ~binary], persistent=False)
        self.register_buffer("numbers", (~binary).nonzero()[:, 0], persistent=False)
        self.register_buffer("limits", torch.stack([low - overhang, high + overhang]), persistent=False)
        # Standardising makes a rare category's flag huge.
        self.register_buffer("start", (2 / (high - low)).clamp(max=1).where(binary, 1).log(), persistent=False)
        self.register_buffer("varies", torch.ones(inputs, dtype=torch.float32))
        self.gate = nn.Parameter(torch.zeros(inputs))
        self.wave = nn.Parameter(
            torch.stack([2 * torch.randn(inputs, self.waves), math.tau * torch.rand(inputs, self.waves)])
        )
        bound = 1 / math.sqrt(inputs + self.waves * len(self.numbers))
        self.first = nn.Parameter(torch.empty(inputs, 1 + self.waves, self.sizes[0]).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(self.sizes[0]).uniform_(-bound, bound))
        self.layers = nn.ModuleList(map(nn.Linear, self.sizes[:-1], self.sizes[1:]))
        for weights in self.layers[-1].parameters():
            weights.data[-_MODULATING:] = 0
        self.register_buffer(
            "units",
            torch.tensor([_FEATURE_SCALE] * (self.sizes[-1] - _MODULATING) + [1.0] * _MODULATING),
            persistent=False,
        )
        self.float()
        return inputs + self.sizes[-1]

    def initialize(self, sample: Points) -> None:
        real = sample.present[..., None]
        varies = (sample.x.where(real, -math.inf).amax(1) > sample.x.where(real, math.inf).amin(1)).any(0)
        self.varies.copy_(varies | (len(sample.x) < 2))

    def _gates(self) -> Tensor:
        return self.start.add(self.gate, alpha=_GATE_RATE).exp()

    def relevance(self) -> Tensor:
        """How much each input matters, from 0 to 1, judged by its gate among those of the numbers."""
        gates = self._gates()
        return (2 * gates / gates[self.numbers].norm()).clamp(max=1)

    def forward(self, x: Tensor) -> Tensor:
        """`(tasks, points, inputs)` to `(tasks, points, inputs + features)`."""
        gate, seen = self._gates(), x.clamp(*self.limits)
        if self.training:
            seen = seen + _BLUR * (1 - self.varies) * torch.randn_like(x[:, :1])
        frequency, phase = self.wave.index_select(1, self.numbers)
        waves = (
            phase.addcmul(seen.index_select(-1, self.numbers).clamp(*self.ends)[..., None], frequency).cos().flatten(-2)
        )
        direct, by_wave = (self.first * gate[:, None, None]).split([1, self.waves], 1)
        by_wave = (by_wave * self.varies[:, None, None]).index_select(0, self.numbers)
        hidden = seen @ direct[:, 0] + waves @ by_wave.flatten(0, 1) + self.bias
        for layer in self.layers:
            hidden = layer(nn.functional.silu(hidden))
        return torch.cat([x * gate, self.units * hidden], -1)

    def negative_log_prior(self) -> Tensor:
        weights = torch.cat([self.first.flatten(), *(layer.weight.flatten() for layer in self.layers)])  # type: ignore[operator]
        return self.decay * weights.square().sum() + sparse_prior(_GATE_RATE * self.gate)


class RandomEffects(Kernel):
    """How tasks differ: by a level, by slopes, by a smooth curve (Matérn 3/2) and by a rough one (Matérn 1/2).

    The slopes and each curve weigh every feature on their own.
    """

    start: Tensor

    def build(self, features: int) -> None:
        self.relevance = nn.Parameter(torch.zeros(3, 1, features, dtype=torch.float64))
        self.raw = nn.Parameter(torch.zeros(7, dtype=torch.float64))
        variances, inverse_lengths = torch.tensor([0.3, 0.1, 0.1, 0.03]), torch.tensor([1.0, 0.6, 1.0]) / features**0.5
        self.register_buffer("start", torch.cat([variances.sqrt(), inverse_lengths]).log().double(), persistent=False)

    def _variances_and_scales(self) -> tuple[Tensor, Tensor]:
        log_stds, log_scales = (self.start + self.raw).split([4, 3])
        return (2 * log_stds).exp(), (self.relevance + log_scales[:, None, None]).exp()

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        variances, scales = self._variances_and_scales()
        weights = scales.square()
        products = (a.unsqueeze(-3) * weights) @ b.unsqueeze(-3).mT
        # Shrinking the norms by their rounding error makes the distance between equal points exactly zero.
        shrunk = (1 - 1e-14) * weights[1:, 0]
        norms = (shrunk @ a.square().mT)[..., None] + (shrunk @ b.square().mT)[..., None, :]
        slopes, curves = products.split([1, 2], -3)
        smooth, rough = norms.add(curves, alpha=-2).clamp(min=1e-18).sqrt().unbind(-3)
        level, of_slopes, of_smooth, of_rough = variances.unbind()
        linear = level + of_slopes * slopes.squeeze(-3)
        return linear + of_smooth * ((1 + smooth) * (-smooth).exp()) + of_rough * (-rough).exp()

    def diagonal(self, a: Tensor) -> Tensor:
        variances, scales = self._variances_and_scales()
        return variances.sum() + variances[1] * (a.square() @ scales[0, 0].square() - 1)

    def negative_log_prior(self) -> Tensor:
        return 0.3 * self.raw.square().sum() + sparse_prior(self.relevance)
