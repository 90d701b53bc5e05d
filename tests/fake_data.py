"""Small generated files in each publisher's format. They hold none of the real data."""

import datetime
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
from openpyxl import Workbook

ROWS = 600
QMUL_PEOPLE = (
    "AdamB AndreeaV CarlaB ColinP DanJ DennisP DennisPNoGlasses DerekC GrahamW HeatherL Jack JamieS JeffNG John KateS "
    "KatherineW KeithC KrystynaN OngEJ PaulV RichardB RichardH SarahL SeanG SeanGNoGlasses SimonB SueW TasosH TomK "
    "YogeshR YongminY"
)
POWER_HEADER = (
    "Date;Time;Global_active_power;Global_reactive_power;Voltage;Global_intensity;"
    "Sub_metering_1;Sub_metering_2;Sub_metering_3"
)
EEG_HEADER = (
    "title:fake, recorded:01.01.20 12.00.00, sampling:128, subject:fake, labels:COUNTER INTERPOLATED "
    "AF3 F7 F3 FC5 T7 P7 O1 O2 P8 T8 FC6 F4 F8 AF4, chan:37, units:emotiv,,,,,,,,,"
)
WINE_HEADER = (
    '"fixed acidity";"volatile acidity";"citric acid";"residual sugar";"chlorides";"free sulfur dioxide";'
    '"total sulfur dioxide";"density";"pH";"sulphates";"alcohol";"quality"'
)
CONCRETE_HEADER = (
    "Cement (kg),Blast Furnace Slag (kg),Fly Ash (kg),Water  (kg),Superplasticizer (kg),Coarse Aggregate  (kg),"
    "Fine Aggregate (kg),Age (day),Concrete compressive strength(MPa) "
)


def write_fake_data(root: Path) -> None:
    """Fill `root/{pose,qmul,power,nasdaq,eeg,abalone,ailerons,uci}`. The creep table is in `uci`."""
    random = np.random.default_rng(0)
    for name in ("pose", "qmul", "power", "nasdaq", "eeg", "abalone", "ailerons", "uci"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, objects in (("train_data.pkl", 8), ("val_data.pkl", 3)):
        (root / "pose" / name).write_bytes(pickle.dumps(pose_lists(random, objects, views=32)))
    _write_qmul(root / "qmul/QMULFaceDataset.zip")
    _write_power(root / "power/household_power_consumption.txt", random)
    _write_series(root, random)
    _write_tables(root, random)


def pose_lists(random, objects, views):
    """`[images, labels]`: a square, of a size of its own for each object, circles the middle of the picture."""
    turns = random.random((objects, views))
    images = np.zeros((objects, views, 128, 128), np.uint8)
    sizes = random.integers(4, 12, objects)
    for (item, view), turn in np.ndenumerate(turns):
        row, column = int(50 + 15 * np.cos(2 * np.pi * turn)), int(60 + 15 * np.sin(2 * np.pi * turn))
        images[item, view, row : row + sizes[item], column : column + sizes[item]] = 200
    return [[list(pictures) for pictures in images], [[[0.5, 0.5, turn] for turn in row] for row in turns.tolist()]]


def face(person, tilt, yaw):
    """A square whose place shows the pose and whose background shows the person's number."""
    pixels = np.full((100, 100), 2 * person, np.uint8)
    pixels[tilt - 50 : tilt - 30, yaw // 3 : yaw // 3 + 20] = 220
    return pixels


def sun_raster(pixels):
    height, width = pixels.shape
    return struct.pack(">8I", 0x59A66A95, width, height, 8, pixels.size, 1, 0, 0) + pixels.tobytes()


def _write_qmul(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number, person in enumerate(QMUL_PEOPLE.split()):
            stem = f"QMUL_360degreeViewSphere_FaceDatabase/Set1_Greyscale/{person}Grey/{person}"
            for tilt in range(60, 121, 10):
                for yaw in range(0, 181, 10):
                    archive.writestr(f"{stem}_{tilt:03}_{yaw:03}.ras", sun_raster(face(number, tilt, yaw)))
            archive.writestr(f"{stem}Crp_090_090.ras", sun_raster(np.zeros((50, 50), np.uint8)))
            archive.writestr(f"{stem}.aln", "not a picture")


def _write_power(path, random, days=115):
    """Whole days between two partial ones, with a few missing readings."""
    dates = [datetime.date(2006, 12, 16) + datetime.timedelta(day) for day in range(days + 2)]
    clock = [f"{hour:02}:{minute:02}:00" for hour in range(24) for minute in range(60)]
    stamps = [f"{date.day}/{date.month}/{date.year};{time}" for date in dates for time in clock][1044:-200]
    heating = random.random(len(stamps) // 120 + 1).repeat(120)[: len(stamps)] < 0.4
    readings = heating * random.integers(17, 19, len(stamps))
    lines = [
        f"{stamp};?;?;?;?;?;?;" if row % 9001 == 9000 else f"{stamp};4.216;0.418;234.840;18.400;0.000;1.000;{value}.000"
        for row, (stamp, value) in enumerate(zip(stamps, readings.tolist(), strict=True))
    ]
    path.write_bytes("\r\n".join([POWER_HEADER, *lines, ""]).encode())


def _write_series(root, random):
    prices = [100, 40, 4700] * np.exp(random.normal(0, 3e-4, (ROWS, 3)).cumsum(axis=0))
    np.savetxt(root / "nasdaq/nasdaq100_padding.csv", prices, "%.4f", ",", header="AAPL,YHOO,NDX", comments="")
    for name in ("A001SB1_1", "A003SB1_1"):
        channels = 4200 + random.normal(0, 3, (ROWS, 14)).cumsum(axis=0)
        rows = np.column_stack([(17 + np.arange(ROWS)) % 129, np.zeros(ROWS), channels])
        np.savetxt(root / f"eeg/{name}.csv", rows, "%.10g", ",", header=EEG_HEADER, comments="")


def _write_tables(root, random):
    def table(inputs):
        x = random.random((ROWS, inputs))
        return np.column_stack([x, 5 + 3 * x[:, 0] + np.sin(4 * x[:, 1]) + random.normal(0, 0.3, ROWS)]).round(4)

    abalone, ailerons, wine, energy = table(7), table(40), table(11), table(8)
    abalone[:, -1], wine[:, -1] = abalone[:, -1].round(), wine[:, -1].round()
    ailerons[:, 25] = 0  # the real files have a constant column too
    sexes = random.choice(["M", "F", "I"], ROWS)
    np.savetxt(root / "abalone/abalone.data", np.column_stack([sexes, np.char.mod("%g", abalone)]), "%s", ",")
    for name, rows in zip(("data", "test"), np.split(ailerons, 2), strict=True):
        np.savetxt(root / f"ailerons/ailerons.{name}", rows, "%g", ", ")
    np.savetxt(root / "uci/taka", table(30)[:, [0, 30, *range(1, 30)]], "%g")
    np.savetxt(root / "uci/housing.data", table(13), "%8.4f")
    np.savetxt(root / "uci/winequality-red.csv", wine, "%g", ";", header=WINE_HEADER, comments="")
    # No installed library writes the old .xls format; the reader goes by a workbook's content, not by its name.
    _write_sheet(root / "uci/Concrete_Data.xls", CONCRETE_HEADER, table(8))
    _write_sheet(root / "uci/ENB2012_data.xlsx", "X1,X2,X3,X4,X5,X6,X7,X8,Y1,Y2", energy[:, [*range(9), 8]])


def _write_sheet(path, header, rows):
    workbook = Workbook()
    for row in [header.split(","), *rows.tolist(), [""] * 12]:
        workbook.active.append(row)
    workbook.save(path)
