"""Draws a policy's influence diagram: decisions as boxes, chance as ovals, utilities as hexagons."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from html import escape
from itertools import pairwise
from typing import NamedTuple

from decision.policy.definition import Definition

_FILL = {"model": "#eef1f5", "chance": "#fdf0c8", "decision": "#d5e6fb", "utility": "#d7f0da"}
_MERMAID_SHAPE = {"model": '(["{}"])', "chance": '(("{}"))', "decision": '["{}"]', "utility": '{{{{"{}"}}}}'}
_COLUMN_GAP = 70
_ROW = 26
_CHARACTER = 7.4
_LINE = 16


class _Node(NamedTuple):
    kind: str
    lines: list[str]
    parents: dict[str, bool]  # true where the arc says only that it is known by then


def _nodes(definition: Definition) -> dict[str, _Node]:
    """Inputs are left out, as nearly everything would hang on them."""
    nodes = {name: _Node("model", [name], {}) for name in definition.scores}
    for name, chance in definition.chance.items():
        models = {model for each in chance.probabilities for model in each.models}
        nodes[name] = _Node("chance", [name], dict.fromkeys(sorted(chance.parents | models), False))
    for index, choice in enumerate(definition.choices):
        earlier = [each.name for each in definition.choices[:index][-1:]]
        options = [f"- {family}" for family in dict.fromkeys(option.family for option in choice.options)]
        rules = [f"rules: {len(choice.rules)}"] if choice.rules else []
        nodes[choice.name] = _Node(
            "decision", [choice.name, *options, *rules], dict.fromkeys([*earlier, *choice.observes], True)
        )
    for name, utility in definition.utilities.items():
        nodes[name] = _Node("utility", [name], dict.fromkeys(sorted(utility.nodes | utility.models), False))
    return nodes


def mermaid(definition: Definition) -> str:
    nodes = _nodes(definition)
    ids = {name: f"n{index}" for index, name in enumerate(nodes)}
    lines = ["flowchart LR"]
    for name, node in nodes.items():
        label = "<br>".join(
            re.sub(r"[^\w .:-]", lambda mark: f"#{ord(mark[0])};", line.removeprefix("- ")) for line in node.lines
        )
        lines.append(f"  {ids[name]}{_MERMAID_SHAPE[node.kind].format(label)}:::{node.kind}")
    for name, node in nodes.items():
        lines += [f"  {ids[parent]} {'-.->' if known else '-->'} {ids[name]}" for parent, known in node.parents.items()]
    return "\n".join(
        [*lines, *(f"  classDef {kind} fill:{fill},stroke:#556,color:#111" for kind, fill in _FILL.items())]
    )


def svg(definition: Definition) -> str:
    nodes = _nodes(definition)
    columns, paths = _layers(nodes)
    sizes = {
        name: (_CHARACTER * max(map(len, node.lines)) + 34, _LINE * len(node.lines) + 16)
        for name, node in nodes.items()
    }
    heights = [sum(sizes[name][1] + _ROW if name in sizes else 9 for name in column) for column in columns]
    centre: dict[str, tuple[float, float]] = {}
    left = 20.0
    height = max(heights) + 90
    for column, used in zip(columns, heights, strict=True):
        width = max(sizes[name][0] for name in column if name in sizes)
        top = (height - used) / 2 + 10
        for name in column:
            sizes.setdefault(name, (width, 9 - _ROW))  # a bend, which carries an arc past this column
            centre[name] = left + width / 2, top + (sizes[name][1] + _ROW) / 2
            top += sizes[name][1] + _ROW
        left += width + _COLUMN_GAP
    parts = []
    for path, known in paths:
        curve = ""
        for start, end in pairwise(path):
            x0 = centre[start][0] + sizes[start][0] / 2
            y0 = centre[start][1]
            x1 = centre[end][0] - sizes[end][0] / 2
            y1 = centre[end][1]
            curve += f"{'L' if curve else 'M'}{x0:.0f} {y0:.0f}C{x0 + 35:.0f} {y0:.0f} {x1 - 35:.0f} {y1:.0f} {x1:.0f} {y1:.0f}"
        style = 'stroke="#1d5fb8" stroke-width="1.6" stroke-dasharray="6 3"' if known else 'stroke="#8791a0"'
        parts.append(f'<path d="{curve}" fill="none" {style} marker-end="url(#head)"/>')
    parts += [_shape(node, *centre[name], *sizes[name]) for name, node in nodes.items()]
    width = max(left - _COLUMN_GAP + 20, 720)
    key = "Box: decision. Oval: chance. Hexagon: utility. Grey: model. Dashed arc: known by then."
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" font-family="sans-serif" font-size="13">'
        '<marker id="head" markerWidth="8" markerHeight="8" refX="8" refY="4" orient="auto" markerUnits="userSpaceOnUse">'
        '<path d="M0 0L8 4L0 8z" fill="#556"/></marker><rect width="100%" height="100%" fill="white"/>'
        f'<text x="20" y="28" font-size="17" font-weight="bold">{escape(definition.spec.policy)}</text>'
        f'<text x="20" y="{height - 12:.0f}" fill="#556">{key}</text>{"".join(parts)}</svg>\n'
    )


def _layers(nodes: dict[str, _Node]) -> tuple[list[list[str]], list[tuple[list[str], bool]]]:
    """Columns from causes to utilities, and each arc's way through them. A node's long arcs share their bends."""
    depth: dict[str, int] = {}
    for name in TopologicalSorter({name: node.parents for name, node in nodes.items()}).static_order():
        depth[name] = 1 + max((depth[parent] for parent in nodes[name].parents), default=-1)
    last = max(depth[name] + (node.kind != "utility") for name, node in nodes.items())
    depth |= {name: last for name, node in nodes.items() if node.kind == "utility"}
    for name in (name for name, node in nodes.items() if node.kind == "model"):
        depth[name] = min((depth[child] - 1 for child, node in nodes.items() if name in node.parents), default=0)
    paths = []
    neighbours = defaultdict(set)
    for name, node in nodes.items():
        for parent, known in node.parents.items():
            bends = {f"\0{parent} {known} {layer}": layer for layer in range(depth[parent] + 1, depth[name])}
            depth |= bends
            paths.append(([parent, *bends, name], known))
            for start, end in pairwise(paths[-1][0]):
                neighbours[start].add(end)
                neighbours[end].add(start)
    columns = [[name for name in depth if depth[name] == layer] for layer in sorted(set(depth.values()))]
    level = {name: index / len(column) for column in columns for index, name in enumerate(column)}
    for column in (columns + columns[::-1]) * 6:  # each moves towards its neighbours, which untangles the arcs
        column.sort(key=lambda name: sum(level[other] for other in neighbours[name]) / (len(neighbours[name]) or 1))
        level |= {name: (index + 0.5) / len(column) for index, name in enumerate(column)}
    return columns, paths


def _shape(node: _Node, x: float, y: float, width: float, height: float) -> str:
    left = x - width / 2
    top = y - height / 2
    paint = f'fill="{_FILL[node.kind]}" stroke="#556"'
    if node.kind == "chance":
        shape = f'<ellipse cx="{x:.0f}" cy="{y:.0f}" rx="{width / 2:.0f}" ry="{height / 2:.0f}" {paint}/>'
    elif node.kind == "utility":
        shape = f'<path d="M{left:.0f} {y:.0f}l12 -16h{width - 24:.0f}l12 16l-12 16h{24 - width:.0f}z" {paint}/>'
    else:
        corner = 14 if node.kind == "model" else 0
        shape = f'<rect x="{left:.0f}" y="{top:.0f}" width="{width:.0f}" height="{height:.0f}" rx="{corner}" {paint}/>'
    title, *rest = map(escape, node.lines)
    shape += (
        f'<text x="{x:.0f}" y="{top + 21:.0f}" text-anchor="middle" font-weight="{700 if rest else 400}">{title}</text>'
    )
    return shape + "".join(
        f'<text x="{left + 12:.0f}" y="{top + 21 + _LINE * row:.0f}">{line}</text>' for row, line in enumerate(rest, 1)
    )
