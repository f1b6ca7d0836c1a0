"""YAML for prompt files: text stays as it was typed, and a value that may or may not be text is an error."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from engine.unique_yaml import UniqueKeyLoader

STR, BOOL, INT, FLOAT, NULL, DATE, MERGE = (
    f"tag:yaml.org,2002:{name}" for name in ("str", "bool", "int", "float", "null", "timestamp", "merge")
)
TEXT_FIELDS = {"text", "content", "tenants", "name", "description", "title", "pattern", "required"}
VALUE_FIELDS = {"enum", "const", "default", "example", "examples"}
AS_JSON_SPELLS_IT = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?", re.IGNORECASE)
WITH_EXPONENT = re.compile(r"-?\d+(\.\d+)?e[+-]?\d+", re.IGNORECASE)
OCTAL_OR_BASE_60 = re.compile(r"[+-]?0[\d_]+|.*:.*")


class PromptLoader(UniqueKeyLoader):
    """Left to YAML, `{type: string, enum: [no, 12:30, 1.10]}` would reach the model as `[false, 750, 1.1]`."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _needs_quotes("YAML does not read what starts with `{{` as text;", key)
            key.tag = key.tag if key.tag == MERGE else STR
        types = {item.value for key, value in node.value if key.value == "type" for item in _items(value)}
        for key, value in node.value:
            for item in _items(value):
                _settle(item, key.value, types - {"null"}, is_listed=item is not value)
        return node


def _items(node: yaml.Node) -> Iterator[yaml.ScalarNode]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return (item for item in items if isinstance(item, yaml.ScalarNode))


def _settle(node: yaml.ScalarNode, field: str, types: set[str], *, is_listed: bool) -> None:
    """`types` are those that the field's JSON schema names, if it is in one."""
    is_text = field in TEXT_FIELDS or (field in VALUE_FIELDS and types == {"string"})
    if field == "required" and not is_listed:
        is_text = False  # Some schemas have it as a switch.
    if node.tag == DATE or (is_text and node.tag != NULL):
        node.tag = STR
    elif node.tag == STR:
        if not node.style and types & {"number", "integer"} and WITH_EXPONENT.fullmatch(node.value):
            node.tag = FLOAT  # YAML takes `1e6` for text.
    elif node.tag in (BOOL, INT, FLOAT) and not AS_JSON_SPELLS_IT.fullmatch(node.value):
        may_be_text = field in VALUE_FIELDS and (not types or "string" in types)
        if may_be_text or OCTAL_OR_BASE_60.fullmatch(node.value):
            raise _needs_quotes(f"YAML would change `{node.value}`; spell it as JSON does, or", node)


def _needs_quotes(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=f"{problem} put it in quotes", problem_mark=node.start_mark)
