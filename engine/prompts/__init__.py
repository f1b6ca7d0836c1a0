"""The system-prompt registry: named, immutable versions that reach vLLM byte for byte."""

from engine.prompts.prompt import Prompt, PromptConflict, PromptDraft, PromptError, Rendered, UnknownPrompt
from engine.prompts.registry import Registry, Table

__all__ = [
    "Prompt",
    "PromptConflict",
    "PromptDraft",
    "PromptError",
    "Registry",
    "Rendered",
    "Table",
    "UnknownPrompt",
]
