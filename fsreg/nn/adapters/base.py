from dataclasses import replace
from typing import cast

from torch import Tensor, nn

from fsreg.distributions import Affine, Predictive
from fsreg.episodes import Points
from fsreg.nn.regressor import DataSummary, Posterior


class Adapter(nn.Module):
    """Learns a state from each task's support. With it, it adds `width` features to every point, or rescales targets.

    To rescale, it puts `shift` and `scale`, each `(tasks, 1)`, into the state.
    """

    width = 0
    is_network = False
    """Whether a network reads the support, which then is shown only the points inside the training range."""

    def build(self, features: int, data: DataSummary) -> None:
        """Create the parameters, for backbone features of this width."""

    def initialize(self, sample: Points) -> None:
        """Set starting values from a sample of training tasks."""

    def condition(self, features: Tensor, support: Points) -> tuple[Posterior, Tensor]:
        """The state, and the features to add to the support's own points."""
        raise NotImplementedError

    def forward(self, features: Tensor, state: Posterior) -> Tensor:
        """The features to add to query points, `(tasks, points, width)`."""
        return features[..., :0]


class Adapters(nn.ModuleDict):
    """Several adapters in a row, with one state. Each sees the targets as those before it have rescaled them."""

    def each(self) -> list[Adapter]:
        return cast(list[Adapter], list(self.values()))

    def condition(
        self, features: Tensor, support: Points, familiar: Tensor | None = None
    ) -> tuple[Posterior, list[Tensor]]:
        state: Posterior = {}
        added = []
        for adapter in self.each():
            mask = support.present & familiar if adapter.is_network and familiar is not None else support.mask
            seen = replace(support, y=self.rescale(support.y, state)[0], mask=mask)
            own_state, own_features = adapter.condition(features, seen)
            state |= own_state
            added.append(own_features)
        return state, added

    def forward(self, features: Tensor, state: Posterior) -> list[Tensor]:
        return [adapter(features, state) for adapter in self.each()]

    def rescale(self, y: Tensor, state: Posterior) -> tuple[Tensor, Tensor | float]:
        """The targets as the GP and its warp see them, and the log slope of that map."""
        return ((y - state["shift"]) / state["scale"], -state["scale"].log()) if "scale" in state else (y, 0.0)

    def restore(self, distribution: Predictive, state: Posterior) -> Predictive:
        """Undo `rescale` for a whole distribution."""
        return Affine(distribution, state["shift"], state["scale"]) if "scale" in state else distribution
