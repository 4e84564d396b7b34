"""From the checks of a backtest to its lights, what needs attention, and what to do about each model."""

from decision.analysis.results import SEVERITY, Alert, AnalysisResult, Check, Light, ReportSection, worst

# How often a healthy portfolio may get each light by chance, over all the main tests together.
_RED_BY_CHANCE = 0.04
_YELLOW_BY_CHANCE = 0.2


def conclude(title: str, notes: list[str], sections: list[ReportSection]) -> AnalysisResult:
    tests = sum(check.counts for section in sections for check in section.checks)

    def corrected_light(check: Check) -> Light:
        """Applies Bonferroni's correction, because among many tests some fail by chance."""
        if check.light == "grey" or not check.counts or check.p is None:
            return "grey" if check.light == "grey" and check.name.startswith(("Too ", "Nothing ")) else "green"
        sure: Light = (
            "red" if check.p * tests < _RED_BY_CHANCE else "yellow" if check.p * tests < _YELLOW_BY_CHANCE else "green"
        )
        return min(check.light, sure, key=SEVERITY.index)

    attention = []
    for section in sections:
        failed_tests = {}
        for area in dict.fromkeys(check.area for check in section.checks):
            checks = [check for check in section.checks if check.area == area]
            light = section.lights[area] = (
                "grey" if all(check.light == "grey" for check in checks) else worst(map(corrected_light, checks))
            )
            if light in ("yellow", "red"):
                names = [check.name for check in checks if corrected_light(check) == light]
                more = f"; and {len(names) - 4} more" if len(names) > 4 else ""
                failed_tests[area] = "; ".join(names[:4]) + more
                attention.append(Alert(light, section.title, failed_tests[area]))
        if "calibration" in section.lights:
            section.advice = _advice(section.lights, failed_tests.get("data", ""))
            if section.lights["calibration"] == "grey":
                attention.append(Alert("grey", section.title, section.advice))
    attention.sort(key=lambda each: -SEVERITY.index(each.light))
    judged = any(
        section.lights.get(area, "grey") != "grey" for section in sections for area in ("calibration", "value")
    )
    return AnalysisResult(
        title, notes, worst([*(each.light for each in attention), "green" if judged else "grey"]), attention, sections
    )


def _advice(lights: dict[str, Light], drift_tests: str) -> str:
    """The action plan of Baesens's *Analytics in a Big Data World*."""
    failing = {area for area, light in lights.items() if light in ("yellow", "red")}
    moved = f" Monitor it closely, because drift was found by: {drift_tests}." if drift_tests else ""
    if lights["calibration"] == "grey":
        return "Wait: there are too few mature outcomes to judge the model." + moved
    if "calibration" not in failing and lights.get("ranking") != "red":
        doubts = {
            "ranking": " Its discrimination is a little weaker than expected.",
            "parts": " It is miscalibrated in some periods or segments.",
        }
        return "Keep the model." + moved + "".join(doubt for area, doubt in doubts.items() if area in failing)
    if "ranking" not in failing:
        return "Recalibrate: the model still ranks accounts well, but its predictions are too high or too low."
    if "data" not in failing:
        return "Adjust the model: its discrimination has weakened, although the population is stable."
    return "Re-estimate the model: the population has shifted, and its discrimination has weakened."
