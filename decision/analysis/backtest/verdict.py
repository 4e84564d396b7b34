"""From the checks of a backtest to its lights, what needs attention, and what to do about each model."""

from decision.analysis.findings import SEVERITY, Attention, Check, Findings, Light, Section, worst

# Shared among all the leading tests, these are how often a healthy book gets each light by chance.
_RED_BY_CHANCE = 0.04
_YELLOW_BY_CHANCE = 0.2


def concluded(title: str, notes: list[str], sections: list[Section]) -> Findings:
    tests = sum(check.counts for section in sections for check in section.checks)

    def surely(check: Check) -> Light:
        """Among many tests, some fail by chance."""
        if check.light == "grey" or not check.counts or check.p is None:
            return "grey" if check.light == "grey" and check.name.startswith(("Too ", "Nothing ")) else "green"
        sure: Light = (
            "red" if check.p * tests < _RED_BY_CHANCE else "yellow" if check.p * tests < _YELLOW_BY_CHANCE else "green"
        )
        return min(check.light, sure, key=SEVERITY.index)

    attention = []
    for section in sections:
        for area in dict.fromkeys(check.area for check in section.checks):
            checks = [check for check in section.checks if check.area == area]
            light = section.lights[area] = (
                "grey" if all(check.light == "grey" for check in checks) else worst(map(surely, checks))
            )
            if light in ("yellow", "red"):
                names = [check.name for check in checks if surely(check) == light]
                more = f"; and {len(names) - 4} more" if len(names) > 4 else ""
                attention.append(Attention(light, section.title, "; ".join(names[:4]) + more))
        if "calibration" in section.lights:
            section.advice = _advice(section.lights)
            attention += [Attention("grey", section.title, section.advice)] * (section.lights["calibration"] == "grey")
    attention.sort(key=lambda each: -SEVERITY.index(each.light))
    judged = any(
        section.lights.get(area, "grey") != "grey" for section in sections for area in ("calibration", "value")
    )
    return Findings(
        title, notes, worst([*(each.light for each in attention), "green" if judged else "grey"]), attention, sections
    )


def _advice(lights: dict[str, Light]) -> str:
    """The action plan of Baesens's *Analytics in a Big Data World*."""
    failing = {area for area, light in lights.items() if light in ("yellow", "red")}
    moved = " Its inputs or scores have moved, so watch it." if "data" in failing else ""
    if lights["calibration"] == "grey":
        return "Wait: there are too few mature outcomes to judge it." + moved
    if "calibration" not in failing and lights.get("ranking") != "red":
        doubts = {
            "ranking": " It ranks a little less well than it should.",
            "parts": " It is off in some periods or segments.",
        }
        return "Keep the model." + moved + "".join(doubt for area, doubt in doubts.items() if area in failing)
    if "ranking" not in failing:
        return "Recalibrate: it still ranks, but its level is off."
    if "data" not in failing:
        return "Adjust the model: it ranks less well, on data that have not moved."
    return "Re-estimate the model: the data have moved, and it ranks less well."
