from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Generator, Tensor

from fsreg.datamodules.base import EvaluationSet, Splits
from fsreg.datamodules.samplers import Sampler
from fsreg.episodes import Episodes, Points
from fsreg.inputs.outcomes import Outcomes

_HIDDEN = 0.2  # how often a training support lacks an outcome altogether


@dataclass
class Lookup(Sampler):
    """Turns episodes of a table's row numbers into episodes of those rows' values, which may be several or censored.

    Args:
        rows: Its targets are row numbers.
        values: Each value's inputs and target, `(values, ...)`.
        outcomes: What makes several targets one.
        positions: Where each row's outcomes are among the values, `(rows, outcomes)`; −1 at a gap.
        outcome: The one that is queried. With None, as in training, all are.
    """

    rows: Sampler
    values: Points
    outcomes: Outcomes | None
    positions: Tensor
    outcome: int | None = None

    def __post_init__(self) -> None:
        self.varies_support = self.rows.varies_support

    def points(self) -> tuple[Tensor, Tensor]:
        """All inputs, and the exact targets as the model sees them."""
        values = self.take(self.positions[self.rows.points()[1].long()].view(1, -1))
        y = values.y if self.outcomes is None else self.outcomes.to_model(values.x, values.y)
        return values.x[values.present], y[values.present & (values.sides == 0)]

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        episodes = self.rows.draw(tasks, support, query, generator, first)
        known, asked = (
            self.positions[p.y.long()].where(p.present[..., None], -1) for p in (episodes.support, episodes.query)
        )
        asked = asked if self.outcome is None else asked[..., self.outcome, None]
        if first is None and (outcomes := self.positions.shape[1]) > 1:
            known = known.where(torch.rand(tasks, 1, outcomes, generator=generator) > _HIDDEN, -1)
        return replace(episodes, support=self.take(known.flatten(1)), query=self.take(asked.flatten(1)))

    def take(self, positions: Tensor) -> Points:
        return self.values.take(positions, positions >= 0)


def look_up(splits: Splits, values: Points, outcomes: Outcomes | None, present: Tensor) -> Splits:
    """The splits of a table's values, from those of its row numbers. Each further target gets a test set of its name.

    Args:
        present: Which rows have a value of which outcome, `(rows, outcomes)`.
    """
    positions = (present.flatten().cumsum(0) - 1).view_as(present).where(present, -1)
    train = Lookup(splits.train, values, outcomes, positions)

    def scored(rows: EvaluationSet, outcome: int | None) -> EvaluationSet:
        named = f"{outcomes.names[outcome]}, by " if outcomes and outcome is not None else ""
        sampler = Lookup(rows.sampler, values, outcomes, positions, outcome)
        own: dict[str, Any] = (
            {"standardized": False, "criterion": "nll"} if outcomes else {}
        )  # the others mix the targets' units
        return replace(
            rows, sampler=sampler, meaning=rows.meaning and named + rows.meaning, outcome=outcome or 0, **own
        )

    test = {name: scored(rows, 0) for name, rows in splits.test.items()}
    for outcome, target in list(enumerate(outcomes.names if outcomes else []))[1:]:
        test |= {f"{name} {target}": scored(rows, outcome) for name, rows in splits.test.items()}
    known = None if splits.known is None else positions[splits.known.y.long()]
    known_values = None if known is None else values.take(known[known >= 0][None])
    return replace(splits, train=train, validation=scored(splits.validation, None), test=test, known=known_values)
