"""Findings as people read them: a page that works offline, and a summary for a terminal."""

import base64
import io
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jinja2 import Environment, PackageLoader

from decision.analysis.findings import Chart, Figures, Findings, Section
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


def _sheet(figures: Figures) -> Sheet:
    header = list(dict.fromkeys(key for row in figures.rows for key in row))
    words = next(
        (index for index, key in enumerate(header) if not isinstance(figures.rows[0].get(key), str)), len(header)
    )
    rows = [[text(row.get(key)) for key in header] for row in figures.rows]
    return Sheet(figures.title, [figures.note] if figures.note else [], header, rows, words)


def _lines(section: Section) -> list[str]:
    pairs = (
        ", ".join(f"{name} {text(value)}" for name, value in each.items()) for each in (section.counts, section.metrics)
    )
    return [*section.notes, *(line[0].upper() + line[1:] + "." for line in pairs if line)]


def sheets(findings: Findings) -> list[Sheet]:
    head = Sheet(
        findings.title + (f": {findings.light}" if findings.light else ""),
        [*findings.notes, *(f"[{each.light}] {each.section}: {each.what}" for each in findings.attention)],
    )
    parts = [head]
    for section in findings.sections:
        lights = ", ".join(f"{area} {light}" for area, light in section.lights.items())
        parts.append(
            Sheet(section.title, [*_lines(section), *filter(None, [lights and f"Lights: {lights}.", section.advice])])
        )
        parts += [_sheet(each) for each in section.tables if each.rows and each.title in _IN_TERMINAL]
    return parts


def save(findings: Findings, path: Path) -> None:
    """As JSON if the name ends in .json, or else as one self-contained page."""
    if path.suffix == ".json":
        content = msgspec.json.encode(findings).decode()
    else:
        page = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
        content = page.render(findings=findings, sheet=_sheet, lines=_lines, draw=_draw, tests=_tests)
    with replacing(path) as draft:
        draft.write_text(content, encoding="utf-8")


def _tests(section: Section) -> Figures:
    rows = [
        {"area": each.area, "test": each.name, "light": each.light, "value": each.value, "p": each.p}
        for each in section.checks
    ]
    return Figures("Every test", rows, "Each light here is for that test alone, so a few may be off by chance.")


def _draw(chart: Chart) -> str:
    """As an image, so that nothing in a label can act on the page."""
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
