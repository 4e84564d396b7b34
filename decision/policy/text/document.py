"""Reads YAML 1.2 into plain data, and remembers where each part of it stood."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from decision.errors import PolicyError, Position, shown

MOST_CHARACTERS = 1_000_000
MOST_ENTRIES = 200_000  # after aliases are expanded
MOST_EXPANDED_CHARACTERS = 2_000_000
MOST_DEPTH = 40
Path = tuple[str | int, ...]
_Schema = TypeVar("_Schema", bound=pydantic.BaseModel)


@dataclass(frozen=True)
class Place:
    """A path into a document."""

    document: "Document"
    path: Path = ()

    def __truediv__(self, step: str | int) -> "Place":
        path = (*self.path, step)
        return self.document.borrowed.get(path) or Place(self.document, path)

    def holds_mapping(self) -> bool:
        return isinstance(self.document.values.get(self.path), MappingNode)

    def error(self, cause: str, offset: int = 0) -> PolicyError:
        """An error in the value here, `offset` characters into its text."""
        return PolicyError(cause, self.document.position(self.path, offset))

    def key_error(self, cause: str) -> PolicyError:
        return PolicyError(cause, self.document.key_position(self.path))


class Document:
    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._text = text
        self._characters = 0
        self.values: dict[Path, Node] = {}
        self.borrowed: dict[Path, Place] = {}  # entries that stand in a file which this one includes
        self._keys: dict[Path, Node] = {}
        start = Position(file, 1, 1)
        if len(text) > MOST_CHARACTERS:
            raise PolicyError(f"a policy file may hold {MOST_CHARACTERS:,} characters at most", start)
        try:
            root = YAML(typ="safe", pure=True).compose(text)
        except MarkedYAMLError as error:
            raise PolicyError(_yaml_cause(error), self._at(error.problem_mark or error.context_mark)) from None
        except (YAMLError, RecursionError) as error:
            raise PolicyError(f"not valid YAML: {str(error).splitlines()[0]}", start) from None
        if not isinstance(root, MappingNode):
            raise PolicyError("a policy file must be a mapping that starts with `policy: NAME`", start)
        self.data = self._plain(root, ())

    def validate(self, schema: type[_Schema]) -> _Schema:
        try:
            return schema.model_validate(self.data)
        except pydantic.ValidationError as error:
            raise self._explain(error.errors()[0]) from None

    def position(self, path: Path, offset: int = 0) -> Position:
        while path not in self.values:
            path = path[:-1]
            offset = 0
        node = self.values[path]
        if not isinstance(node, ScalarNode) or not node.value.strip():
            return self._at(node.start_mark)
        # Quotes and folding change only white space, so count the other characters up to the offset.
        start = node.start_mark.index + (node.style in ("'", '"'))
        if node.style in ("|", ">"):
            start = self._text.index("\n", start)
        marks = [mark.start() for mark in re.compile(r"\S").finditer(self._text, start, node.end_mark.index)]
        index = marks[min(len(re.findall(r"\S", node.value[:offset])), len(marks) - 1)]
        return Position(self._file, self._text.count("\n", 0, index) + 1, index - self._text.rfind("\n", 0, index))

    def key_position(self, path: Path) -> Position:
        return self._at(self._keys[path].start_mark) if path in self._keys else self.position(path)

    def _at(self, mark: Any) -> Position:
        return Position(self._file, mark.line + 1, mark.column + 1)

    def _plain(self, node: Node, path: Path) -> Any:
        self.values[path] = node
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if len(self.values) > MOST_ENTRIES or len(path) > MOST_DEPTH or self._characters > MOST_EXPANDED_CHARACTERS:
            size = f"{MOST_ENTRIES:,} entries, {MOST_DEPTH} deep, and {MOST_EXPANDED_CHARACTERS:,} characters"
            cause = f"a policy may hold {size}, with its aliases expanded"
            raise PolicyError(cause, self._at(node.start_mark))
        if isinstance(node, SequenceNode):
            return [self._plain(item, (*path, index)) for index, item in enumerate(node.value)]
        if not isinstance(node, MappingNode):
            return self._scalar(node)
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise PolicyError("a key must be plain text", self._at(key.start_mark))
            if str(key.tag).endswith(":merge"):  # `<<: *anchor` brings in keys that this mapping may replace
                if not isinstance(value, MappingNode) or merged:
                    raise PolicyError(
                        "`<<` takes one mapping, and may appear only once",
                        self._at(key.start_mark),
                    )
                merged = self._plain(value, (*path, "<<"))
                continue
            name = key.value.lower() if str(key.tag).endswith(":bool") else key.value
            if name in mapping:
                raise PolicyError(f"'{name}' appears twice", self._at(key.start_mark))
            self._keys[(*path, name)] = key
            mapping[name] = self._plain(value, (*path, name))
        return merged | mapping

    def _scalar(self, node: Node) -> Any:
        tag = str(node.tag).removeprefix("tag:yaml.org,2002:")
        text = node.value
        if tag == "null":
            return None
        if tag == "bool":
            return text.lower() == "true"
        if tag not in ("int", "float", "str", "timestamp"):
            cause = f"YAML tags such as {tag} are not allowed; put the text in quotes"
            raise PolicyError(cause, self._at(node.start_mark))
        # A code such as 01234 is text: as a number it would lose its zero.
        if tag == "int" and re.fullmatch(r"[-+]?(0|[1-9][\d_]{0,24})(?<!_)", text):
            return int(text.replace("_", ""))
        if tag == "float" and re.search(r"\d", text):
            return float(text.replace("_", ""))
        return text

    def _explain(self, error: Any) -> PolicyError:
        place = Place(self, tuple(step for step in error["loc"] if step != "[key]"))
        where = ".".join(map(str, place.path))
        if error["type"] == "unknown_key":
            return (Place(self, (*place.path, error["ctx"]["key"]))).key_error(error["ctx"]["cause"])
        if error["type"] == "missing":
            parent = ".".join(map(str, place.path[:-1])) or "the policy"
            return Place(self, place.path[:-1]).key_error(f"{parent} needs `{place.path[-1]}`")
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        cause = re.sub(r"a valid dictionary.*", "a mapping", cause)
        got = "" if isinstance(error["input"], dict) else f", not {shown(error['input'])}"
        return place.error(f"{where}: {cause}{got}")


def _yaml_cause(error: MarkedYAMLError) -> str:
    cause = ", ".join(part for part in (error.context, error.problem) if part)
    hint = ""
    if "'\\t'" in cause:
        hint = " (indent with spaces, not tabs)"
    elif re.search("flow|block end|alias|mapping values", cause):
        hint = " (check the indentation; text that starts with a quote or holds brackets may need quoting)"
    return f"not valid YAML: {cause}{hint}"
