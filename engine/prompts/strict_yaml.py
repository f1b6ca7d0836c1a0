"""YAML for prompt files, in which a value that YAML would silently turn into another is an error."""

import re
from typing import Any

import yaml

from engine.unique_yaml import UniqueKeyLoader

CONVERTED_TAGS = (":bool", ":int", ":float")
AS_JSON_SPELLS_IT = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?", re.IGNORECASE)


class PromptLoader(UniqueKeyLoader):
    """`enum: [yes, 12:30]` would reach the model as `[true, 750]`. A switch such as `strict: yes` is in no doubt."""

    def compose_sequence_node(self, anchor: Any) -> yaml.SequenceNode:
        node = super().compose_sequence_node(anchor)
        for item in node.value:
            _refuse_if_ambiguous(item)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        fields = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        if "type" in fields and fields["type"].value == "string":
            for name in sorted(fields.keys() & {"default", "const", "example"}):
                _refuse_if_ambiguous(fields[name])
        return node


def _refuse_if_ambiguous(node: yaml.Node) -> None:
    if (
        isinstance(node, yaml.ScalarNode)
        and node.tag.endswith(CONVERTED_TAGS)
        and not AS_JSON_SPELLS_IT.fullmatch(node.value)
    ):
        problem = f"YAML does not read `{node.value}` as text; put it in quotes, or spell it as JSON does"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
