"""Slips of typing whose meaning is plain are mended, with a warning. Unknown fields are errors."""

from collections.abc import Iterator, Sequence
from typing import Any

from drawbar.jobs.documents import Message, Node
from drawbar.jobs.kind import Manifest
from drawbar.jobs.schema import child_path, closest, shown

MAX_MESSAGES = 200
KEYS = "x-drawbar-keys"  # in a map's schema: the spellings that its keys are mended to


class Mender:
    def __init__(self, messages: list[Message], *, is_secret: bool = False) -> None:
        self._messages = messages
        self._is_secret = is_secret

    def mend(
        self, node: Node, schema: Manifest, path: str = "", above: Sequence[Manifest] = ()
    ) -> Any:
        """The node's plain value, without the fields that are null or unknown."""
        wanted = schema.get("type")
        if isinstance(node.value, dict) and wanted == "object":
            return self._fields(node, schema, path, above)
        if isinstance(node.value, list) and wanted == "array":
            return [
                self.mend(item, schema["items"], f"{path}[{index}]", above)
                for index, item in enumerate(node.value)
            ]
        if wanted == "string" and isinstance(node.value, int | float) and node.text:
            typed = "the value" if self._is_secret else node.text
            self._warn(node, path, f'{typed} is taken as text; kubectl needs it in "quotes"')
            return node.text
        if isinstance(node.value, str) and "enum" in schema:
            return self._spelling(node.value, schema["enum"], node, path)
        return node.plain()

    def _fields(
        self, node: Node, schema: Manifest, path: str, above: Sequence[Manifest]
    ) -> Manifest:
        named = schema.get("properties", {})
        is_open = (
            "additionalProperties" in schema or "x-kubernetes-preserve-unknown-fields" in schema
        )
        fields = {}
        for written, child in node.value.items():
            key, here = written, child_path(path, written)
            if key not in named and not is_open:
                if len(self._messages) <= MAX_MESSAGES:
                    remedy = _remedy(key, schema, above)
                    self._messages.append(Message(child.line, f"unknown field; {remedy}", here))
                continue
            if child.value is None:
                if KEYS in schema:
                    self._warn(child, here, "is empty and is ignored; check the indentation below")
                continue
            if KEYS in schema:
                free = [k for k in schema[KEYS] if k not in fields and k not in node.value]
                key = self._spelling(written, free, child, here)
            inner = named.get(key, schema.get("additionalProperties", {}))
            fields[key] = self.mend(child, inner, child_path(path, key), (*above, schema))
        return fields

    def _spelling(self, word: str, choices: Sequence[str], node: Node, path: str) -> str:
        right = next((choice for choice in choices if choice.lower() == word.lower()), word)
        if right != word:
            self._warn(node, path, f"{shown(word)} is taken as {right}; write it that way")
        return right

    def _warn(self, node: Node, path: str, text: str) -> None:
        self._messages.append(Message(node.line, text, path, is_error=False))


def _remedy(key: str, schema: Manifest, above: Sequence[Manifest]) -> str:
    named = schema.get("properties", {})
    bare = key.replace("_", "").replace("-", "").lower()
    if same := next((name for name in named if name.lower() == bare), None):
        return f"did you mean {same}?"
    if home := min(_homes(key, schema, 3), key=_nearness, default=None):
        return f"it belongs under {home}; check the indentation"
    if any(key in (*outer.get("properties", ()), *outer.get(KEYS, ())) for outer in above):
        return "it belongs further out; check the indentation"
    if close := closest(key, named):
        return f"did you mean {close}?"
    return f"use {', '.join(named)}" if len(named) <= 8 else "remove it, or check the indentation"


def _nearness(home: str) -> tuple[int, bool]:
    return home.count("."), not home.endswith("containers")


def _homes(key: str, schema: Manifest, levels: int) -> Iterator[str]:
    """The fields below this one that do have the key."""
    for name, inner in schema.get("properties", {}).items():
        inner = inner.get("items", inner)
        if key in (*inner.get("properties", ()), *inner.get(KEYS, ())):
            yield name
        elif levels > 1:
            yield from (f"{name}.{home}" for home in _homes(key, inner, levels - 1))
