"""The result of a backtest or a replay, as data. The page, the JSON and the terminal all show it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Light = Literal["green", "grey", "yellow", "red"]
SEVERITY: tuple[Light, ...] = ("green", "grey", "yellow", "red")


def worst(lights: Iterable[Light]) -> Light:
    return max(lights, key=SEVERITY.index, default="grey")


def by_p_value(p: float, yellow: float = 0.05) -> Light:
    return "red" if p < 0.01 else "yellow" if p < yellow else "green"


@dataclass(frozen=True)
class Check:
    """One statistical test. Its traffic light is for this test alone, without a correction for multiple tests."""

    area: str
    name: str
    light: Light
    value: float | None = None
    p: float | None = None
    # Whether it can move the overall light: it is one of the main tests, and its gap is large enough to matter.
    counts: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x: str
    y: str
    lines: dict[str, tuple[list[Any], list[float]]]
    style: Literal["line", "points", "bars"] = "line"
    diagonal: bool = False


@dataclass(frozen=True)
class ReportTable:
    title: str
    rows: list[dict[str, Any]]
    note: str = ""


@dataclass
class ReportSection:
    title: str
    notes: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[ReportTable] = field(default_factory=list)
    lights: dict[str, Light] = field(default_factory=dict)  # by area, allowing for how many tests were run
    advice: str = ""


@dataclass(frozen=True)
class Alert:
    light: Light
    section: str
    what: str


@dataclass(frozen=True)
class AnalysisResult:
    title: str
    notes: list[str]
    light: Light | None
    attention: list[Alert]
    sections: list[ReportSection]
