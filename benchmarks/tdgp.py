"""TDGP's step against the direct formula, and its growth with the data: `python -m benchmarks.tdgp`."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import xarray
from torch import Tensor

import fsreg
from benchmarks.harness import TRAIN, Bench, Row, alone, compare, process
from fsreg.episodes import Episodes, Points
from fsreg.evaluation.text import as_markdown
from fsreg.inputs import Vectors
from fsreg.inputs.schema import Schema
from fsreg.nn.variational.collapsed import CollapsedGP
from fsreg.nn.variational.psi import Latent


class DirectGP(CollapsedGP):
    """Computes the Psi statistics as they are written, in arrays of `(points, inducing, inducing, latent)`."""

    def _statistics(self, latent: Latent, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        mean, variance, inducing = latent.mean[:, :, None], latent.variance[:, :, None], self.inducing
        psi1 = ((1 + variance) ** -0.5 * torch.exp(-((mean - inducing) ** 2) / (2 * (1 + variance)))).prod(-1)
        mean, spread = mean[:, :, None], 1 + 2 * variance[:, :, None]
        gap, midpoint = inducing[:, None] - inducing, (inducing[:, None] + inducing) / 2
        psi2 = (spread**-0.5 * torch.exp(-(gap**2) / 4 - (mean - midpoint) ** 2 / spread)).prod(-1)
        return self.scale * psi1.mT @ z[..., None], self.scale**2 * psi2.sum(1)


def training_step(points: int, device: torch.device, *, direct: bool = False) -> Callable[[], None]:
    """The bound, its gradient and Adam's update, on two inputs with 50 and 25 inducing points."""
    x = torch.randn(1, points, 2)
    support = Points(x, x.prod(-1).sin().double())
    regressor = fsreg.TDGP(inducing=50, hidden_inducing=25, bias=False).regressor
    if direct:
        regressor = DirectGP(regressor.map)
        regressor.set_output(inducing=50, start_noise=0.3, warp=None)
    regressor.build(Schema.fit(Vectors(["a", "b"]), x[0], support.y[0], single_task=True))
    regressor.initialize(support)
    episodes = Episodes(support, support.columns(slice(0))).to(device)
    optimizer = torch.optim.Adam(regressor.to(device).parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        regressor.loss(episodes).mean().backward()
        optimizer.step()

    step()
    return step


def steps(bench: Bench) -> Iterator[Row]:
    direct = bench.seconds(training_step(800, bench.device, direct=True), 10)
    yield compare("TDGP step, n = 800", direct, bench.seconds(training_step(800, bench.device), 200))
    for points in (10_000, 100_000):
        seconds = bench.seconds(training_step(points, bench.device), 3)
        yield alone(f"TDGP step, n = {points:,}", f"{1e3 * seconds:.0f} ms, {1e6 * seconds / points:.1f} µs a point")

    latitude, longitude = np.linspace(0, 4, 400), np.linspace(0, 4, 400)
    elevation = 1000 * np.sin(np.outer(latitude, longitude))
    path = bench.scratch / "terrain.nc"
    xarray.Dataset({"elevation": (("lat", "lon"), elevation)}, {"lat": latitude, "lon": longitude}).to_netcdf(path)
    flags = [f"--data.path={path}", "--data.points=125000", "--data.fold=0", "--trainer.max_steps=2"]
    flags += [f"--trainer.accelerator={bench.device.type}", f"--run_dir={bench.new_folder().path}"]
    _, peak = process(*TRAIN, "fit", "--config=gebco_tdgp", *flags)
    yield alone("TDGP `fit`, n = 100,000: peak memory", f"{peak:.2f} GB")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(torch.device("cpu"), Path(scratch), Path(scratch))
        print(as_markdown([["Work", "Direct formula", "fsreg", "Ratio"], *steps(bench)]))


if __name__ == "__main__":
    main()
