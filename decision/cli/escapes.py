"""Keeps users' text from acting on the terminal, where a control character could hide or rewrite what is shown."""

import re
from typing import Any, TextIO

# The control characters except tab and newline, those that reorder a line, and the surrogates, which cannot be encoded.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """Spells out each unsafe character as JSON would, so JSON text keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class EscapingStream:
    """Stands in for standard output or standard error, so that whatever a command prints is escaped."""

    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def write(self, text: str) -> int:
        self.unescaped.write(escaped(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


def unescaped(stream: TextIO | EscapingStream) -> TextIO:
    """The stream itself, for output that has styles of its own or must stay exact."""
    return stream.unescaped if isinstance(stream, EscapingStream) else stream
