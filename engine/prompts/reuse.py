"""How much of a prompt the KV cache can reuse between requests whose variables differ."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from engine.prompts.prompt import Prompt

# A variable is worth a warning when this much fixed text stands behind it.
MIN_WASTED_TOKENS = 32
MIN_WASTED_SHARE = 0.1


@dataclass(frozen=True)
class ReuseReport:
    num_tokens: int
    num_reusable_tokens: int
    warnings: list[str]


async def reuse_report(prompt: Prompt, count_tokens: Callable[[str], Awaitable[int]]) -> ReuseReport:
    """Counts fixed text only, in the order in which most chat templates write it: text, tools, turns."""
    # Each part is its name and its pieces, in which literals and variable names alternate.
    parts = [("the text", prompt.templates[0])]
    if prompt.tools:
        parts.append(("the tools", [json.dumps(prompt.tools, ensure_ascii=False)]))
    parts += [(f"turn {number}", pieces) for number, pieces in enumerate(prompt.templates[1:], 1)]
    num_tokens = await count_tokens("\n".join("".join(pieces[::2]) for _, pieces in parts))

    first_varying = next((i for i, (_, pieces) in enumerate(parts) if len(pieces) > 1), None)
    if first_varying is None:
        return ReuseReport(num_tokens, num_tokens, [])
    reusable = "\n".join(pieces[0] for _, pieces in parts[: first_varying + 1])
    num_reusable_tokens = min(num_tokens, await count_tokens(reusable)) if reusable else 0

    warnings = []
    num_wasted_tokens = num_tokens - num_reusable_tokens
    if num_wasted_tokens >= max(MIN_WASTED_TOKENS, MIN_WASTED_SHARE * num_tokens):
        place, (before, variable, *_) = parts[first_varying]
        line = before.count("\n") + 1
        warnings.append(
            f"{{{{{variable}}}}} in line {line} of {place} stands before {num_wasted_tokens:,} of "
            f"{num_tokens:,} fixed tokens, which are computed again for each new value. "
            "Move it behind them, or into the user's message."
        )
    return ReuseReport(num_tokens, num_reusable_tokens, warnings)
