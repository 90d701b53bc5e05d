import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.nn.adapters.base import Adapter
from fsreg.nn.backbones import MLP
from fsreg.nn.regressor import DataSummary, Posterior


class SupportSummary(Adapter):
    """Features that adapt to the task: a network of each point's features and an average over the labelled support."""

    is_network = True

    def __init__(self, width: int, hidden: int = 64, *, layers: int = 1) -> None:
        super().__init__()
        self.width, self.hidden = width, hidden
        self.encoder = MLP(widths=(hidden, hidden), features=hidden, activation="silu")
        self.decoder = MLP(widths=(hidden,) * layers, features=width, activation="silu")

    def build(self, features: int, data: DataSummary) -> None:
        self.encoder(torch.zeros(1, features + 1))
        self.decoder(torch.zeros(1, features + self.hidden + 1))

    def summarize(self, features: Tensor, support: Points) -> Posterior:
        """The average, `(tasks, hidden + 1)`. Its last entry tells the decoder how much evidence it holds."""
        pairs = torch.cat([features.float(), support.y[..., None].float()], -1)
        encoded = self.encoder(pairs.flatten(0, 1)).unflatten(0, pairs.shape[:2])
        evidence = (1 + support.present.sum(-1, keepdim=True)).rsqrt()
        return {"summary": torch.cat([support.average(encoded.movedim(-1, 0)).T, evidence], -1)}

    def condition(self, features: Tensor, support: Points) -> tuple[Posterior, Tensor]:
        state = self.summarize(features, support)
        return state, self(features, state)

    def forward(self, features: Tensor, state: Posterior) -> Tensor:
        pairs = torch.cat([features.float(), state["summary"].float()[:, None].expand(-1, features.shape[1], -1)], -1)
        return self.decoder(pairs.flatten(0, 1)).unflatten(0, pairs.shape[:2])
