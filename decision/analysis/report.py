"""Shows the result of a backtest or a replay: as a page that works offline, and as a summary for a terminal."""

import base64
import io
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jinja2 import Environment, PackageLoader

from decision.analysis import labels
from decision.analysis.results import AnalysisResult, Chart, ReportSection, ReportTable
from decision.files import replacing
from decision.sheets import Sheet
from decision.stats.estimate import Estimate

_IN_TERMINAL = ("By option", "Who would switch", "Realised value", "Rank agreement", "Sweep", "Differences")


def text(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, Estimate | float):
        size = abs(value.value if isinstance(value, Estimate) else value)
        return format(value, ",.0f" if size >= 1000 else ".2f" if size >= 1 else ".4f")
    return f"{value:,}" if isinstance(value, int) else str(value)


def _sheet(table: ReportTable) -> Sheet:
    keys = list(dict.fromkeys(key for row in table.rows for key in row))
    text_columns = next(
        (index for index, key in enumerate(keys) if not isinstance(table.rows[0].get(key), str)), len(keys)
    )
    header = [labels.column_label(table.title, key) for key in keys]
    rows = [[text(row.get(key)) for key in keys] for row in table.rows]
    if table.title == "Realised value":
        rows = [[labels.ESTIMATES[name], value] for name, value in rows]
    return Sheet(table.title, [table.note] if table.note else [], header, rows, text_columns)


def _lines(section: ReportSection) -> list[str]:
    lines = []
    if section.counts:
        lines.append(labels.describe_counts(section.counts))
    lines += [f"{labels.METRICS.get(name, name)}: {text(value)}" for name, value in section.metrics.items()]
    return [*lines, *section.notes]


def _area(key: str) -> str:
    return labels.AREAS.get(key, key)


def sheets(result: AnalysisResult) -> list[Sheet]:
    alerts = [f"[{each.light}] {each.section}: {each.what}" for each in result.attention]
    if alerts:
        alerts.insert(0, "These results need attention:")
    parts = [Sheet(result.title + (f": {result.light}" if result.light else ""), [*result.notes, *alerts])]
    for section in result.sections:
        lines = _lines(section)
        if section.lights:
            lights = ", ".join(f"{_area(area)} is {light}" for area, light in section.lights.items())
            lines.append(f"Traffic lights: {lights}.")
        if section.advice:
            lines.append(section.advice)
        parts.append(Sheet(section.title, lines))
        parts += [_sheet(each) for each in section.tables if each.rows and each.title in _IN_TERMINAL]
    return parts


def save(result: AnalysisResult, path: Path) -> None:
    """Writes JSON if the name ends in .json, and otherwise one self-contained page."""
    if path.suffix == ".json":
        content = msgspec.json.encode(result).decode()
    else:
        page = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
        content = page.render(result=result, sheet=_sheet, lines=_lines, area_label=_area, draw=_draw, tests=_tests)
    with replacing(path) as draft:
        draft.write_text(content, encoding="utf-8")


def _tests(section: ReportSection) -> ReportTable:
    rows = [
        {"area": _area(each.area), "test": each.name, "light": each.light, "value": each.value, "p": each.p}
        for each in section.checks
    ]
    return ReportTable(
        "Every test",
        rows,
        "Each light here is for one test alone. Among so many tests, a few may be yellow or red by chance.",
    )


def _draw(chart: Chart) -> str:
    """Draws the chart as an image, so that nothing in a label can act on the page."""
    from matplotlib import rc_context  # slow to import, and only a page needs it
    from matplotlib.figure import Figure

    with rc_context(
        {
            "text.parse_math": False,
            "svg.fonttype": "none",
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    ):
        figure = Figure((3.7, 2.9))
        axes = figure.add_axes((0.18, 0.22, 0.78, 0.68), title=chart.title, xlabel=chart.x, ylabel=chart.y)
        for index, (name, (x, y)) in enumerate(chart.lines.items()):
            if chart.style == "bars":
                width = 0.8 / len(chart.lines)
                axes.bar(np.arange(len(x)) + width * (index + 0.5) - 0.4, y, width, label=name)
                axes.set_xticks(range(len(x)), [each[:14] for each in x])
            else:
                axes.plot(x, y, marker="o" if chart.style == "points" else "", markersize=4, label=name)
        if x and isinstance(x[0], str):
            axes.tick_params("x", labelrotation=35, labelsize=7)
            if chart.style != "bars":
                axes.set_xticks(x[:: 1 + len(x) // 8])
        if chart.diagonal:
            axes.axline((x[0], x[0]), slope=1, color="#99a", linewidth=0.8, linestyle="--")
        if any(chart.lines):
            axes.legend(frameon=False, fontsize=7)
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
