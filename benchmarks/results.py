"""Measured times, the targets that they are held to, and the summary of a run."""

import json
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean

from .cases import SIZES

COPY_SHARE = 0.9  # from 256K elements up, this share of the copy's speed passes any row
GOAL_RATIO = 2
MEAN_RATIO, GOAL_MEAN_RATIO = 3, 5
STARTUP_RATIO = 3


@dataclass(frozen=True)
class Row:
    title: str
    ratio: float  # the least that the rival's time over ours may be
    words: tuple[str, ...] = ()  # a case belongs to the first row with a word in its name


LARGE_ROWS = (
    Row("to or from hifloat8", 50, ("hif8",)),
    Row("to or from float4", 25, ("e2m1", "e1m2")),
    Row("to or from float8", 2, ("e4m3", "e5m2")),
    Row("transposed", 2, ("transposed",)),
    Row("every other case from 256K up", 0.9, ("",)),
)
SMALL_ROW = Row("100 elements, allocating, against PyTorch", 0.5)


@dataclass
class Result:
    """One case at one size in one mode. Times are seconds a call."""

    name: str
    size: str
    mode: str
    elements: int
    bytes_moved: int
    ours: float
    copy: float
    peers: dict[str, float]
    dropped: list[str]  # peers whose result had other bits
    is_noisy: bool  # other processes took a good part of a core meanwhile

    @property
    def label(self):
        return f"{self.name} {self.size} {self.mode}"

    @property
    def is_large(self):
        return SIZES[self.size] >= SIZES["256K"]

    @property
    def peer(self):
        return min(self.peers, key=self.peers.get, default=None)

    @property
    def rival(self):
        """The peer that the targets name: the fastest, but PyTorch for small calls."""
        return "torch" if self.size == "100" and "torch" in self.peers else self.peer

    @property
    def ratio(self):
        return self.peers[self.rival] / self.ours

    @property
    def copy_share(self):
        return self.copy / self.ours

    @property
    def row(self):
        if self.is_large and self.peers:
            return next(row for row in LARGE_ROWS if any(word in self.name for word in row.words))
        return SMALL_ROW if (self.size, self.mode, self.rival) == ("100", "allocating", "torch") else None

    def _reaches(self, ratio):
        return self.ratio >= ratio or (self.is_large and self.copy_share >= COPY_SHARE)

    @property
    def holds(self):
        """None where no row applies."""
        return self._reaches(self.row.ratio) if self.row else None

    @property
    def meets_goal(self):
        if self.is_large and self.peers:
            return self._reaches(GOAL_RATIO)
        return self._reaches(1) if (self.size, self.rival) == ("100", "torch") else None


@dataclass
class Run:
    machine: dict
    results: list[Result] = field(default_factory=list)
    startup: dict[str, float] | None = None

    def save(self, path):
        path.write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, path):
        saved = json.loads(path.read_text())
        return cls(saved["machine"], [Result(**each) for each in saved["results"]], saved["startup"])


@dataclass
class Verdict:
    """A line of the summary."""

    title: str
    target: str
    ratio: float  # the geometric mean, where there are several cases
    holds: bool
    results: list[Result] = field(default_factory=list)
    misses: list[Result] = field(default_factory=list)

    @property
    def outcome(self):
        if self.results:
            return f"{len(self.results) - len(self.misses)} of {len(self.results)} hold"
        return "holds" if self.holds else "misses"


def mean_ratio(results):
    return geometric_mean(result.ratio for result in results)


def _each_case(title, target, results, passes):
    misses = sorted((result for result in results if not passes(result)), key=lambda result: result.ratio)
    return [Verdict(title, target, mean_ratio(results), not misses, results, misses)] if results else []


def _mean(results, target):
    if not results:
        return []
    ratio = mean_ratio(results)
    return [Verdict("geometric mean from 256K up", f"{target}x", ratio, ratio >= target)]


def must_hold(run):
    verdicts = []
    for row in (*LARGE_ROWS, SMALL_ROW):
        results = [result for result in run.results if result.row == row]
        verdicts += _each_case(row.title, f"{row.ratio}x", results, lambda result: result.holds)
    verdicts += _mean([result for result in run.results if result.row in LARGE_ROWS], MEAN_RATIO)
    if run.startup:
        ratio = run.startup["torch"] / run.startup["softcann"]
        title = "import and first cast, against PyTorch"
        verdicts.append(Verdict(title, f"{STARTUP_RATIO}x", ratio, ratio >= STARTUP_RATIO))
    return verdicts


def goals(run):
    judged = [result for result in run.results if result.meets_goal is not None]
    large = [result for result in judged if result.is_large]
    small = [result for result in judged if not result.is_large]
    return [
        *_each_case("every case from 256K up", f"{GOAL_RATIO}x", large, lambda result: result.meets_goal),
        *_each_case("100 elements, against PyTorch", "1x", small, lambda result: result.meets_goal),
        *_mean(large, GOAL_MEAN_RATIO),
    ]


def format_seconds(seconds):
    scale, unit = (1e6, "us") if seconds < 999.5e-6 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def format_ratio(ratio):
    return f"{ratio:.{2 if ratio < 3 else 1 if ratio < 30 else 0}f}x"
