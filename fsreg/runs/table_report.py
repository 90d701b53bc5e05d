"""What a run on a user's table reports beside its scores."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fsreg.datamodules.base import EpisodicData, seeded
from fsreg.episodes import Episodes
from fsreg.evaluation import insights
from fsreg.evaluation.comparison import baselines, score_method, score_rows, verdict
from fsreg.evaluation.gross_errors import gross_errors
from fsreg.evaluation.table_rows import TableRows
from fsreg.evaluation.text import as_csv
from fsreg.files import replace_text
from fsreg.inputs.categories import CategoryColumn
from fsreg.inputs.numbers import NumberColumn
from fsreg.inputs.ranges import column_features
from fsreg.models.base import Model
from fsreg.runs.folder import RunFolder
from fsreg.tables.names import name_key, name_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_EPISODES, _MAIN_INPUTS = 96, 4
_MOST_SUPPORT, _MOST_QUERY = 300, 100  # of a single task


class TableReport:
    """The simple models' scores, the gross errors and the insights of a model that has just been tested."""

    def __init__(self, model: Model, data: EpisodicData, table: TableRows) -> None:
        self.model, self.data, self.table = model.eval(), data, table
        with torch.no_grad():
            self.errors = list(gross_errors(model, table)) if model.regressor.robust else []
        wrong_rows = torch.tensor([row for row, *_ in self.errors], dtype=torch.long)
        self.simple = cache(lambda outcome: baselines(model, table, wrong_rows, outcome))
        self.values_a_row = len(model.schema.outcomes.names) if model.schema.outcomes else 1
        self.shown = "later_rows" if "later_rows" in model.scores else "heldout"
        self.placed = column_features(model.schema.encoder) if len(model.schema.shape) == 1 else []

    @torch.no_grad()
    def add_to(self, results: dict[str, Any], folder: RunFolder) -> None:
        results["baselines"] = {}
        for name, own in self.model.scores.items():
            if not (methods := self.simple(self.data.splits.test[name].outcome)):
                continue
            batches = list(self.data.evaluation_batches(name))
            others = {simple: score_method(method, batches, self.model) for simple, method in methods.items()}
            compared = others
            if self.model.posterior is not None:
                own = score_rows(self.model.held_out, batches[0], self.model)
                compared = {simple: score_rows(method, batches[0], self.model) for simple, method in methods.items()}
            results["test"][name]["verdict"] = verdict(own, compared)
            for simple, scores in others.items():
                summary = scores.sizes() | scores.summary()
                results["baselines"].setdefault(simple, {}).update(summary if name == "heldout" else {name: summary})
        self._report_bounds()
        results |= {"gross_errors": self._report_gross_errors(folder), "insights": self.insights}

    def _report_gross_errors(self, folder: RunFolder) -> int:
        table, found = self.table, self.errors
        # With several targets, a row's inputs come once for each.
        cells = {(name_row(table.places, i), table.task_names[int(table.task[i])], name): v for i, name, v in found}
        rows: list[list[Any]] = [[*cell, value] for cell, value in cells.items()]
        if rows:
            replace_text(path := folder.path / "gross_errors.csv", as_csv([["row", "task", "column", "value"], *rows]))
            first = f"the first: {rows[0][2]} is {rows[0][3]:g} in {rows[0][0]}"
            log.warning("Values taken for gross errors: %s (%s). See %s.", f"{len(rows):,}", first, path)
            log.warning("No model learns from them, but they are scored, and may be most of the error: correct them.")
        return len(rows)

    def _report_bounds(self) -> None:
        schema, inferred = self.model.schema, dict[str, Any]()
        if schema.outcomes is not None and not getattr(self.data, "bounds", None):
            inferred = {name: own[-2:] for name, own in zip(schema.outcomes.names, schema.outcomes.warps, strict=True)}
        elif self.model.regressor.robust and schema.bounds and not schema.bounds_stated:
            inferred = {schema.target: schema.bounds}
        for name, bounds in inferred.items():
            ends = zip(("below", "above"), bounds, strict=True)
            if in_words := " or ".join(f"{side} {bound:g}" for side, bound in ends if np.isfinite(bound)):
                log.info("As in the table, no %s is predicted %s. --data.bounds changes that.", name, in_words)

    def _draw(self, support: int) -> Episodes:
        """A few held-out episodes whose supports are full, if most can be."""
        scored = self.data.splits.test["heldout"]
        episodes = next(
            self.data.batches(replace(scored, tasks=min(scored.tasks, _EPISODES), support=support), "insights")
        )
        if self.model.posterior is not None:
            generator = seeded(self.data.seed, "insights")
            for name, most in (("support", _MOST_SUPPORT * self.values_a_row), ("query", _MOST_QUERY)):
                rows = torch.randperm((points := getattr(episodes, name)).size, generator=generator)[:most]
                setattr(episodes, name, points.map(lambda part, rows=rows: part[:, rows]))
        each = self.values_a_row
        sizes = episodes.support.present.unflatten(1, (episodes.support.size // each, each)).any(2).sum(1)
        kept = (sizes >= sizes.median()) & episodes.query.present.any(1)
        episodes.support = episodes.support.columns(slice(each * int(sizes.median())))
        return episodes.map(lambda part: part[kept])

    @cached_property
    def insights(self) -> dict[str, Any]:
        model, support = self.model, self.data.splits.test["heldout"].support
        found: dict[str, Any] = {}
        typical = int(self.table.task.bincount().median()) // self.values_a_row
        episodes = self._draw(max(support, min(3 * support, 2 * typical // 3)))
        if model.regressor.conditions_on_support and episodes.support.size:
            methods = {"fsreg": model.held_out} | {k: v for k, v in self.simple(0).items() if k != "no_support"}
            found["support_sizes"] = insights.support_sizes(model, methods, episodes)
        if self.placed:
            episodes = self._draw(support)
            found["importance"] = insights.importance(model, self.table, episodes)
            drawn = {
                column.name
                for column, place in self.placed
                if isinstance(column, NumberColumn | CategoryColumn) and place.start != model.schema.forecast_time
            }
            main = [name for name in found["importance"] if name in drawn][:_MAIN_INPUTS]
            found["effects"] = {} if model.schema.period else insights.effects(model, self.table, episodes, main)
        return found | {"tasks": {title: name for title, (name, _) in self._examples.items()}}

    @cached_property
    def _examples(self) -> dict[str, tuple[str, int]]:
        """Two typical tasks and the two worst, each with its name and the position of a middling episode of it."""
        scores, names = self.model.scores[self.shown].columns, self.table.task_names
        error, group = scores.get("crps", scores["mse"]), scores["group"].long()
        groups = group.unique()
        ranked = groups[(group.bincount(error) / group.bincount())[groups].argsort()].tolist()
        places = {"typical": len(ranked) // 2, "worst": len(ranked) - 1}
        if len(ranked) >= 8:
            places = {"typical": len(ranked) // 2, "also typical": len(ranked) // 2 - 1} | {
                "second worst": -2,
                "worst": -1,
            }
        examples = {}
        for title, place in list(places.items())[: len(ranked)]:
            own = (group == ranked[place]).nonzero()[:, 0]
            examples[title] = (
                names[ranked[place]] if len(names) > 1 else "",
                int(scores["task"][own[error[own].argsort()[len(own) // 2]]]),
            )
        return examples

    def figures(self) -> Iterator[tuple[str, "Figure"]]:
        from fsreg.evaluation import insight_plots, plots

        found, target, shown = self.insights, self.model.schema.target, {}
        if "support_sizes" in found:
            yield "support_sizes", insight_plots.support_sizes(found["support_sizes"], target)
        if "importance" in found:
            yield "importance", insight_plots.importance(found["importance"])
        if found.get("effects"):
            yield "effects", insight_plots.effects(found["effects"], {c.name: c for c, _ in self.placed}, target)
        batches = list(self.data.evaluation_batches(self.shown))
        starts = np.cumsum([0, *(batch.tasks for batch in batches)])
        for title, (name, position) in self._examples.items():
            batch = int(starts.searchsorted(position, "right")) - 1
            shown[f"{name[:30]} ({title})" if name else title] = plots.Task.take(
                self.model, batches[batch], position - starts[batch]
            )
        yield "tasks", insight_plots.tasks(shown, self._leading_input())

    def _leading_input(self) -> tuple[NumberColumn, slice] | None:
        """The time, or else a number that varies within tasks and matters more than all other such inputs together."""
        table, rises = self.table, self.insights.get("importance", {})
        within = (table.x[1:10_000] != table.x[: len(table.x[:10_000]) - 1])[table.task[:10_000].diff() == 0].any(0)
        varying = {c.name: (c, place) for c, place in self.placed if c.name in rises and within[place].any()}
        total = sum(max(rises[name]["mean"], 0) for name in varying)
        for name, (column, place) in varying.items():
            leads = (
                name_key(name) == name_key(table.time_column) if table.time_column else 2 * rises[name]["mean"] >= total
            )
            if isinstance(column, NumberColumn) and (leads or len(varying) == 1):
                return column, place
        return None
