"""Tables for people, put together once and shown in a terminal or a page."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sheet:
    title: str
    notes: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    text_columns: int = 1  # the others hold figures, and are set to the right

    def filled_columns(self) -> list[int]:
        return [index for index in range(len(self.header)) if any(row[index] for row in self.rows)]


def figure(value: object, spec: str = ",.2f") -> str:
    return "-" if value is None else format(value + 0.0 if isinstance(value, float) else value, spec)
