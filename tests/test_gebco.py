"""Reading windows of elevation grids, and the data modules built on them."""

import tracemalloc

import netCDF4
import numpy as np
import pytest
import torch
import xarray

from fsreg import InputError
from fsreg.datamodules import GEBCO, GEBCOTiles, Synthetic
from fsreg.datamodules.sources.grid import Box, read_grid


def height(longitude, latitude):
    return 1000 * latitude + longitude % 360


def write_globe(path, *, west=-180, descending=False, name="elevation"):
    longitude, latitude = west + 0.5 + np.arange(360), np.arange(-89.5, 90)[:: -1 if descending else 1]
    values = height(longitude, latitude[:, None])
    xarray.Dataset({name: (("lat", "lon"), values)}, {"lat": latitude, "lon": longitude}).to_netcdf(path)
    return path


@pytest.mark.parametrize("layout", [{}, {"west": 0}, {"descending": True}])
@pytest.mark.parametrize("box", [Box(-80, -60, -20, -10), Box(170, -170, 0, 10), Box(-10, 10, 80, 90)])
def test_a_window_holds_the_nodes_inside_its_box(tmp_path, layout, box):
    grid = read_grid(write_globe(tmp_path / "globe.nc", **layout), box)
    np.testing.assert_array_equal(grid.longitude, box.west + 0.5 + np.arange(20))
    np.testing.assert_array_equal(grid.latitude, box.south + 0.5 + np.arange(10))
    np.testing.assert_array_equal(grid.elevation, height(grid.longitude, grid.latitude[:, None]))


def test_a_vast_window_is_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr("fsreg.datamodules.sources.grid.MOST_NODES", 5000)
    grid = read_grid(write_globe(tmp_path / "globe.nc"), Box(-180, 180, -90, 90))
    assert grid.elevation.shape == (45, 90)
    np.testing.assert_array_equal(grid.elevation, height(grid.longitude, grid.latitude[:, None]))


def test_only_the_window_of_a_global_grid_is_read(tmp_path):
    with netCDF4.Dataset(tmp_path / "global.nc", "w") as file:  # 7 GB of nodes, of which few are stored
        for name, half in (("lat", 90), ("lon", 180)):
            file.createDimension(name, 480 * half)
            file.createVariable(name, "f8", (name,))[:] = (np.arange(480 * half) + 0.5) / 240 - half
        file.createVariable("elevation", "i2", ("lat", "lon"), chunksizes=(240, 240))[21600:21840, 43200:43440] = 7
    tracemalloc.start()
    grid = read_grid(tmp_path / "global.nc", Box(0, 1, 0, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(grid.elevation, np.full((240, 240), 7))
    assert peak < 50e6


def test_a_folder_gives_its_elevation_grid(tmp_path):
    write_globe(tmp_path / "heights.nc")
    write_globe(tmp_path / "types.nc", name="tid")
    assert read_grid(tmp_path).source == "heights.nc: longitude -80 to -60, latitude -20 to -10"
    write_globe(tmp_path / "more.nc")
    with pytest.raises(InputError, match="holds 2 elevation grids"):
        read_grid(tmp_path)


def test_a_bad_file_is_refused(tmp_path):
    (tmp_path / "text.nc").write_text("not a grid")
    write_globe(tmp_path / "types.nc", name="tid")
    for name, message in {"text": "as netCDF", "types": r"no elevation.* tid\(lat, lon\)", "no": "not exist"}.items():
        with pytest.raises(InputError, match=message):
            read_grid(tmp_path / f"{name}.nc")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GEBCO(box=(-90, -70, -20, -10)), r"longitude -90 to -70.* is not inside .*longitude -80.05 to -59.95"),
        (GEBCO(box=(-80, -60, -10, -20)), "not an area on the globe"),
        (GEBCO(box=(-70, -69.99, -20, -10)), "holds only 101 x 1 nodes"),
        (GEBCO(points=30_000), "cannot sample 30,000 points from 20,301"),
        (GEBCOTiles(tile=8), "holds 2 tiles"),
    ],
)
def test_a_bad_box_or_size_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        data.read()


def test_the_default_is_named_etopo1_and_its_folds_test_each_node_once():
    data = GEBCO()
    queries = [next(fold.evaluation_batches("heldout")).query.x[0] for fold in data.folds()]
    assert [len(x) for x in queries] == [200] * 5
    assert len(torch.cat(queries).unique(dim=0)) == 1000
    assert data.name == "etopo1"
    assert data.splits.source.startswith("ETOPO1, standing in for GEBCO")


def test_no_node_is_in_two_tiles(tmp_path):
    splits = GEBCOTiles(write_globe(tmp_path / "globe.nc"), box=(0, 40, 0, 20), tile=4).splits
    samplers = (splits.train, splits.validation.sampler, splits.test["heldout"].sampler)
    assert [len(sampler) for sampler in samplers] == [30, 10, 10]
    assert len(torch.cat([sampler.y for sampler in samplers]).unique()) == 800  # each node has a height of its own
    level = splits.train.y - 1000 * splits.train.x[:, 1] - splits.train.x[:, 0]
    assert not level.view(30, 16).diff().any()


def test_the_synthetic_split_is_the_articles():
    from sklearn.model_selection import KFold

    expected = next(KFold(2, shuffle=True, random_state=42).split(range(350)))
    train, _, test = Synthetic().divide()
    np.testing.assert_array_equal([train.sort().values, test.sort().values], expected)


def test_a_real_gebco_extract_is_read_whole(real_data):
    data = GEBCO(next((real_data / "gebco").glob("gebco_2024_*.nc")))
    assert (data.name, data.grid.elevation.shape) == ("gebco", (238, 389))
    assert (data.grid.elevation.min(), data.grid.elevation.max()) == (-134, 96)
