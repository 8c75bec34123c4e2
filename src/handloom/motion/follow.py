"""Follows hands through a stream of pictures: detect rarely, look closely now and then, ride the flow between."""

from collections import deque
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
from jaxtyping import Float

from handloom.geometry.hand import PALM
from handloom.motion.flow import FLOW_POINTS, carry, hand_flow, inside
from handloom.motion.nets import Crop, HandNets, Sighting
from handloom.video.read import Picture

HAND_ROW = np.dtype(
    [
        ("track", "i4"),
        ("row", "i4"),
        ("seen", "?"),  # by the net; other rows were carried by flow
        ("pixels", "f4", (21, 2)),
        ("depth_px", "f4", 21),
        ("shape_m", "f4", (21, 3)),
        ("presence", "f4"),
        ("right", "f4"),
        ("flow_px", "f4", (len(FLOW_POINTS), 2)),  # to the next row
    ]
)
LOOK_BACK_ROWS = 60
COAST_S = 0.7  # how long flow alone may carry a hand that the net cannot make out
SEARCH_EVERY_S = (0.16, 0.19, 1.5)  # by the number of hands in sight
MIN_PALM_SCORE, MIN_PRESENCE, MIN_FIRST_PRESENCE = 0.35, 0.5, 0.7
SAME_HAND = 0.15  # mean distance between joints, as a share of the crop's side
MAX_JUMP = 0.2  # of the palm from where the flow put it, likewise
CALM, CALM_PATIENCE = 0.005, 1.5  # a hand whose shape changes less is looked at this many times less often
MAX_TRACKS = 4


@dataclass
class _Cursor:
    """The moving end of a track."""

    track: int
    row: int
    pixels: np.ndarray
    seen_s: float
    looked_s: float
    step: int = 1  # -1 when following backward
    looks: int = 0
    carried: bool = True
    change_px: np.ndarray = field(default_factory=lambda: np.zeros((len(FLOW_POINTS), 2)))  # since the last look
    velocity_px: np.ndarray = field(default_factory=lambda: np.zeros(2))


class HandFollower:
    def __init__(self, nets: HandNets, size: tuple[int, int], looks_per_s: float) -> None:
        self.nets = nets
        self.look_every_s = 1 / looks_per_s
        self.time_s: list[float] = []
        self.regions = cycle(_search_regions(*size))
        self.recent: deque[Picture] = deque(maxlen=LOOK_BACK_ROWS)
        self.rows: list[dict[int, np.void]] = []  # by row, then by track
        self.cursors: list[_Cursor] = []
        self.track_count = 0
        self.searched_s = -np.inf

    def push(self, picture: Picture, time_s: float) -> list[Float[np.ndarray, "21 2"]]:
        """Returns where the hands are in this picture."""
        self.recent.append(picture)
        self.rows.append({})
        self.time_s.append(time_s)
        row = len(self.rows) - 1
        for cursor in self.cursors:
            self._carry(cursor)
        self._look([cursor for cursor in self.cursors if self._due(cursor)])
        self.cursors = [cursor for cursor in self.cursors if self._alive(cursor)]
        in_sight = sum(map(self._in_sight, self.cursors))
        if time_s - self.searched_s >= SEARCH_EVERY_S[min(in_sight, 2)]:
            self.searched_s = time_s
            self._search(row)
        return [cursor.pixels for cursor in self.cursors]

    def result(self) -> np.ndarray:
        """`HAND_ROW` records, sorted by track and row."""
        records = np.array([record for row in self.rows for record in row.values()], HAND_ROW)
        return records[np.lexsort((records["row"], records["track"]))]

    def _picture(self, row: int) -> Picture:
        return self.recent[row - len(self.rows)]

    def _record(self, cursor: _Cursor) -> np.void:
        if cursor.track not in self.rows[cursor.row]:
            record = self.rows[cursor.row][cursor.track] = np.zeros(1, HAND_ROW)[0]
            record["track"], record["row"], record["flow_px"] = cursor.track, cursor.row, np.nan
        return self.rows[cursor.row][cursor.track]

    def _carry(self, cursor: _Cursor) -> None:
        before, after = self._picture(cursor.row), self._picture(cursor.row + cursor.step)
        flow_px = hand_flow(before.gray, after.gray, cursor.pixels, cursor.velocity_px)
        pixels = carry(cursor.pixels, flow_px)
        cursor.carried = pixels is not None
        if pixels is None:
            pixels, flow_px = cursor.pixels + cursor.velocity_px, flow_px * np.nan
        # A hand that only slides across the picture tells the net nothing new.
        cursor.change_px += np.nan_to_num(flow_px - (pixels - cursor.pixels)[PALM].mean(0))
        cursor.velocity_px, cursor.pixels = (pixels - cursor.pixels)[PALM].mean(0), pixels
        left = self._record(cursor)
        cursor.row += cursor.step
        reached = self._record(cursor)
        reached["pixels"] = pixels
        (left if cursor.step > 0 else reached)["flow_px"] = cursor.step * flow_px

    def _due(self, cursor: _Cursor) -> bool:
        waited = abs(self.time_s[cursor.row] - cursor.looked_s) / self.look_every_s
        if waited < 0.85 or not cursor.carried:
            return not cursor.carried
        changed = np.abs(cursor.change_px).mean() > CALM * Crop.around(cursor.pixels).side_px
        return bool(changed or waited > CALM_PATIENCE or cursor.seen_s != cursor.looked_s or cursor.looks < 3)

    def _in_sight(self, cursor: _Cursor) -> bool:
        unseen_s = abs(self.time_s[cursor.row] - cursor.seen_s)
        return cursor.seen_s == cursor.looked_s or unseen_s < 1.5 * self.look_every_s

    def _alive(self, cursor: _Cursor) -> bool:
        coasting = cursor.carried and abs(self.time_s[cursor.row] - cursor.seen_s) < COAST_S
        in_view = inside(cursor.pixels, self.recent[-1].gray).mean() > 0.25
        return bool(in_view and (coasting or self._in_sight(cursor)))

    def _look(self, cursors: list[_Cursor]) -> None:
        found = []
        for cursor in cursors:
            crop = Crop.around(cursor.pixels)
            cursor.change_px[:] = 0
            cursor.looks, cursor.looked_s = cursor.looks + 1, self.time_s[cursor.row]
            sighting = self.nets.landmarks(self._picture(cursor.row).rgb, crop, mirrored=cursor.looks % 2 == 1)
            jump = float(np.linalg.norm((sighting.pixels - cursor.pixels)[PALM].mean(0))) / crop.side_px
            if sighting.presence > MIN_PRESENCE and (jump < MAX_JUMP or not cursor.carried):
                found.append((_distance(sighting.pixels, cursor.pixels), cursor, sighting))
        # When two crops land on one hand, it belongs to the track that expected it there.
        for _, cursor, sighting in sorted(found, key=lambda entry: entry[0]):
            if not self._taken(sighting.pixels, cursor):
                self._accept(cursor, sighting)

    def _taken(self, pixels: np.ndarray, cursor: _Cursor) -> bool:
        return any(
            track != cursor.track and record["seen"] and _distance(pixels, record["pixels"]) < SAME_HAND
            for track, record in self.rows[cursor.row].items()
        )

    def _accept(self, cursor: _Cursor, sighting: Sighting) -> None:
        record = self._record(cursor)
        record["seen"] = True
        for name, value in vars(sighting).items():
            record[name] = value
        if not cursor.carried:
            cursor.velocity_px = cursor.velocity_px + (sighting.pixels - cursor.pixels)[PALM].mean(0) / 2
        cursor.pixels = sighting.pixels
        cursor.seen_s = cursor.looked_s = self.time_s[cursor.row]

    def _search(self, row: int) -> None:
        rgb, region = self.recent[-1].rgb, next(self.regions)
        # Both nets are better at right hands, and left ones tend to be on the left.
        mirrored = bool(region.centre_px[0] < 0.49 * rgb.shape[1])
        for crop in self.nets.palms(rgb, region, MIN_PALM_SCORE, mirrored)[:MAX_TRACKS]:
            held = [cursor.pixels for cursor in self.cursors if self._in_sight(cursor)]
            if any(np.linalg.norm(Crop.around(px).centre_px - crop.centre_px) < 0.2 * crop.side_px for px in held):
                continue
            first = self.nets.landmarks(rgb, crop, mirrored)
            if first.presence < MIN_PRESENCE / 2:
                continue
            sighting = self.nets.landmarks(rgb, Crop.around(first.pixels), not mirrored)
            if sighting.presence < MIN_FIRST_PRESENCE or any(_distance(sighting.pixels, px) < SAME_HAND for px in held):
                continue
            coasting = [cursor for cursor in self.cursors if not self._in_sight(cursor)]
            if near := [cursor for cursor in coasting if _distance(sighting.pixels, cursor.pixels) < 2 * SAME_HAND]:
                self._accept(near[0], sighting)
            elif len(self.cursors) < MAX_TRACKS:
                self._start(row, sighting)

    def _start(self, row: int, sighting: Sighting) -> None:
        self.track_count, now_s = self.track_count + 1, self.time_s[row]
        self.cursors.append(_Cursor(self.track_count, row, sighting.pixels, now_s, now_s))
        self._accept(self.cursors[-1], sighting)
        # The detector finds a hand late, and seldom one that holds something: go back for what it missed.
        back = _Cursor(self.track_count, row, sighting.pixels, now_s, now_s, step=-1)
        while back.row > len(self.rows) - len(self.recent) and self._alive(back):
            self._carry(back)
            if self._taken(back.pixels, back):
                break
            if self._due(back):
                self._look([back])


def _distance(pixels: np.ndarray, other: np.ndarray) -> float:
    return float(np.linalg.norm(pixels - other, axis=1).mean()) / Crop.around(pixels).side_px


def _search_regions(width: int, height: int) -> list[Crop]:
    """The detector sees 192 pixels, too few for a whole wide picture: it takes turns with parts of it."""
    size, up = np.array([width, height], float), np.array([0.0, -1])
    short, long = float(size.min()), float(size.max())
    side = min(max(short, long / 2), 0.75 * long)
    spare = np.maximum(size - side, 0) / 2
    corners = dict.fromkeys((x * spare[0], y * spare[1]) for y in (1, -1) for x in (1, -1))
    regions = [Crop(size / 2 + corner, side, up) for corner in corners]
    low = [Crop(np.array([x * width, height - short / 3]), 0.7 * short, up) for x in (0.5, 0.75, 0.25)]
    return [*regions[:2], Crop(size / 2, long, up), *low, *regions[2:]]
