"""Stand-ins for the meshes of Pascal3D+: the same ten classes, with random proportions, all facing −y."""

import numpy as np
from numpy.random import Generator

from fsreg.datamodules.sources.pose.solids import ROUND, SQUARE, box, hoop, hull, join, loft, pair, rod
from fsreg.datamodules.sources.pose.views import Mesh


def procedural_objects() -> list[Mesh]:
    """The 65 built-in objects, the same on every call."""
    random = np.random.default_rng(0)
    counts = {
        chair: 10,
        car: 10,
        aeroplane: 8,
        boat: 6,
        bus: 6,
        sofa: 6,
        table: 5,
        bicycle: 5,
        motorbike: 5,
        monitor: 4,
    }
    return [join(build(random)) for build, count in counts.items() for _ in range(count)]


def chair(random: Generator) -> list[Mesh]:
    half, depth, seat, top = random.uniform([0.2, 0.2, 0.35, 0.8], [0.3, 0.27, 0.5, 1.1])
    lean, leg, splay, cushion = random.uniform([0, 0.014, 1, 0.03], [0.14, 0.028, 1.25, 0.1])
    parts = [box((-half, half), (-depth, depth), (seat - cushion, seat))]
    if random.random() < 0.25:  # a swivel chair
        feet = [rod((0, 0, 0.08), (0.3 * x, 0.3 * y, 0), leg) for x, y in ROUND[1::3]]
        parts += [rod((0, 0, 0.05), (0, 0, seat - cushion), 0.035), *feet]
    else:
        parts += pair(*(rod((half * splay, y * splay, 0), (half - leg, y, seat), leg) for y in (-depth, depth)))
    if random.random() < 0.5:
        parts += [box((-half, half), (depth - cushion, depth), (seat, top), lean=lean)]
    else:
        parts += [
            rod((x, depth, seat), (x, depth + lean, top), leg) for x in np.linspace(-half, half, random.integers(3, 6))
        ]
        parts += [box((-half, half), (depth + lean - leg, depth + lean + leg), (top - 0.1, top))]
    if random.random() < 0.4:
        elbow = (half, -0.7 * depth, seat + 0.2)
        parts += pair(
            rod((half, -0.7 * depth, seat), elbow, leg), rod(elbow, (half, depth + lean / 2, seat + 0.2), 0.03)
        )
    return parts


def sofa(random: Generator) -> list[Mesh]:
    half, depth, top, arm, elbow, lean = random.uniform([0.55, 0.35, 0.7, 0.1, 0.5, 0], [1.1, 0.5, 1, 0.25, 0.7, 0.15])
    parts = [
        box((-half, half), (-depth, depth), (0.05, 0.3)),
        box((-half, half), (depth - 0.15, depth), (0.3, top), lean=lean),
    ]
    edges = np.linspace(-half, half, random.integers(3, 5))
    for span in zip(edges[:-1] + 0.02, edges[1:] - 0.02, strict=True):
        parts += [box(span, (-depth - 0.03, depth), (0.3, 0.44))]
        parts += [box(span, (depth - 0.35, depth - 0.15), (0.44, top + 0.04), lean=lean + 0.05)]
    parts += pair(box((half, half + arm), (-depth, depth), (0, elbow)))
    if random.random() < 0.5:
        parts += pair(rod((half + arm / 2, -depth, elbow), (half + arm / 2, depth, elbow), 0.7 * arm))
    return parts


def table(random: Generator) -> list[Mesh]:
    half, depth, top, leg, inset = random.uniform([0.6, 0.3, 0.55, 0.025, 0.7], [1, 0.5, 0.8, 0.055, 0.92])
    x, y = half * inset, depth * inset
    parts = [box((-half, half), (-depth, depth), (top, top + 0.05))]
    parts += pair(rod((x, y, 0), (x, y, top), leg), rod((x, -y, 0), (x, -y, top), leg))
    if random.random() < 0.6:  # a desk; the others look the same from behind, as dining tables do
        parts += [box((0.3 * x, x), (-y, y), (0.1, top)), box((-half, half), (depth - 0.12, depth), (top, top + 0.2))]
    return parts


def monitor(random: Generator) -> list[Mesh]:
    half, height, neck, bulge, foot = random.uniform([0.35, 0.45, 0.08, 0.06, 0.12], [0.5, 0.6, 0.2, 0.5, 0.22])
    top = neck + height
    return [
        hull((0, half, neck, top), (0.04, half, neck, top), (bulge, half / 2, neck + 0.05, top - 0.2)),
        *pair(box((half - 0.04, half), (-0.03, 0), (neck, top))),
        *(box((-half, half), (-0.03, 0), span) for span in [(neck, neck + 0.06), (top - 0.04, top)]),
        box((-0.05, 0.05), (bulge / 2, bulge / 2 + 0.08), (0, neck + height / 2)),
        box((-foot, foot), (-foot, bulge / 2 + foot), (0, 0.03)),
    ]


def car(random: Generator) -> list[Mesh]:
    half, waist, roof, bonnet, boot, tyre = random.uniform([0.8, 0.75, 0.4, 1, 0, 0.3], [1, 1, 0.7, 1.5, 0.8, 0.42])
    front, back, top = bonnet - 2.2, 2.1 - boot, waist + roof
    body = hull(
        (-2.2, 0.7 * half, 0.3, 0.6 * waist),
        (-1.8, half, 0.25, 0.85 * waist),
        (front, half, 0.25, waist),
        (2.2, half, 0.3, waist),
    )
    sections = [(front, 0.9, waist), (front + 0.8, 0.8, top), (back - 0.2 - boot / 2, 0.8, top), (back, 0.9, waist)]
    cabin = hull(*((y, width * half, 0.5, level) for y, width, level in sections))
    mirrors = pair(box((half - 0.1, half + 0.2), (front + 0.3, front + 0.42), (waist, waist + 0.14)))
    return [body, cabin, *mirrors, *_wheels(half, tyre, -1.4, 1.35)]


def bus(random: Generator) -> list[Mesh]:
    end, top, slope, bonnet, unit = random.uniform([3.5, 2.7, 0.3, 0.8, 1], [6, 4, 1.3, 1.6, 2.5])
    parts = [hull((-end, 1.1, 0.4, 1.5), (slope - end, 1.25, 0.4, top), (end, 1.25, 0.4, top))]
    parts += [box((-0.8, 0.8), (end - 0.5 - unit, end - 0.5), (top, top + 0.35))]
    parts += pair(box((1.25, 1.7), (slope - end, slope - end + 0.2), (top - 1, top - 0.4)))
    parts += pair(*(box((1.25, 1.33), (y, y + 0.25), (1.5, top)) for y in np.arange(1.5 - end, end - 0.3, 1.3)))
    if random.random() < 0.5:
        parts += [hull((-end - bonnet, 0.8, 0.4, 1.3), (-end, 1.1, 0.4, 1.6))]
    return [*parts, *_wheels(1.25, 0.55, 1 - end, 0.55 * end)]


def aeroplane(random: Generator) -> list[Mesh]:
    girth, span, root, chord, sweep, fin = random.uniform(
        [0.08, 0.6, -0.5, 0.25, 0, 0.2], [0.14, 1.1, -0.2, 0.55, 0.55, 0.4]
    )
    sections = [(-1, 0.2), (-0.85, 0.7), (-0.6, 1), (0.4, 1), (1, 0.3)]
    parts = [hull(*((y, girth * size, -girth * size, girth * size) for y, size in sections), outline=ROUND)]
    parts += pair(_wing(span, root, chord, sweep), _wing(0.35 * span, 0.75, 0.22, 0.4 * sweep))
    parts += [hull((0.6, 0.015, 0, 0.02), (0.92, 0.015, 0, fin), (1.02, 0.015, 0, fin))]
    for share in (0.35, 0.62)[: random.integers(3)]:
        y = root + share * sweep
        parts += pair(rod((share * span, y - 0.15, -0.05), (share * span, y + 0.1, -0.05), 0.05))
    return parts


def boat(random: Generator) -> list[Mesh]:
    half, deck, cabin, length, height, mast = random.uniform(
        [0.2, 0.14, -0.2, 0.35, 0.1, 1.1], [0.38, 0.26, 0.2, 0.7, 0.22, 1.8]
    )
    sections = [
        (-1, 0.02, deck, 1.4 * deck),
        (-0.6, 0.7 * half, 0, 1.15 * deck),
        (0, half, 0, deck),
        (1, 0.8 * half, 0, deck),
    ]
    roof = deck + height
    parts = [hull(*sections), box((-0.6 * half, 0.6 * half), (cabin, cabin + length), (deck, roof), lean=0.08)]
    if random.random() < 0.5:
        sail = hull((-0.25, 0.01, roof + 0.05, mast), (0.8, 0.01, roof + 0.05, roof + 0.07))
        return [*parts, rod((0, -0.25, deck), (0, -0.25, mast), 0.02), sail]
    return [*parts, rod((0, cabin + length / 2, roof), (0, cabin + length / 2 + 0.05, roof + 0.18), 0.06)]


def bicycle(random: Generator) -> list[Mesh]:
    return _two_wheeler(random, radius=random.uniform(0.26, 0.35), tube=random.uniform(0.016, 0.026))


def motorbike(random: Generator) -> list[Mesh]:
    half, tank, tail = random.uniform([0.1, 0.8, 0.55], [0.2, 0.95, 0.85])
    sections = [(-0.45, 0.06, 0.7, tank), (-0.2, half, 0.25, tank), (0.15, half, 0.25, 0.72), (tail, 0.08, 0.66, 0.8)]
    exhausts = pair(rod((0.14, 0, 0.25), (0.17, 0.75, 0.38), 0.04))
    return [*_two_wheeler(random, radius=0.26, tube=0.04), hull(*sections, outline=ROUND), *exhausts]


def _two_wheeler(random: Generator, *, radius: float, tube: float) -> list[Mesh]:
    axle, saddle, bars, grip = random.uniform([0.5, 0.75, 0.9, 0.2], [0.62, 0.92, 1.08, 0.34])
    front, rear, crank = (0, -axle, radius), (0, axle, radius), (0, 0.1, radius - 0.04)
    seat, head, stem = (0, 0.25, saddle), (0, 0.13 - axle, 0.78), (0, 0.19 - axle, bars)
    frame = [(front, stem), (head, seat), (head, crank), (crank, seat), (crank, rear), (rear, seat)]
    return [
        *(hoop(y, radius, 1.3 * tube) for y in (-axle, axle)),
        *(rod(start, end, tube) for start, end in frame),
        *pair(rod(stem, (grip, 0.25 - axle, bars), tube)),
        hull((0.1, 0.02, saddle, saddle + 0.04), (0.38, 0.09, saddle, saddle + 0.06)),
    ]


def _wheels(half: float, radius: float, *axles: float) -> list[Mesh]:
    return pair(*(rod((half - 0.3, y, radius), (half + 0.06, y, radius), radius) for y in axles))


def _wing(span: float, root: float, chord: float, sweep: float) -> Mesh:
    """A right wing that starts at y = `root`, and whose tip lies `sweep` further back."""
    ends = [(0, root, chord), (span, root + sweep, 0.4 * chord)]
    return loft([np.array([(x, y + width * (a + 1) / 2, 0.012 * b) for a, b in SQUARE]) for x, y, width in ends])
