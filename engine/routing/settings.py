"""Settings of the routing policy."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class RoutingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    policy: Literal["prefix", "round_robin"] = Field("prefix", description="How a replica is chosen.")
    request_cost_tokens: int = Field(
        1024, ge=1, description="Prefill that weighs as much as one request in flight. Higher spills sooner."
    )
    max_load_gap: int = Field(
        32,
        ge=1,
        description="A replica with this many more requests in flight than the idlest is passed over, "
        "whatever it holds.",
    )
    tools_first: bool = Field(
        False, description="The model's chat template writes the tools before the system message."
    )
    max_blocks_per_replica: int = Field(
        65_536, ge=2048, description="Block hashes that a gateway remembers for each replica."
    )
