"""What an operator can set about learning. Only `max_error` should normally need a thought."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class LearningSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    max_error: float = Field(0.02, gt=0, lt=1, description="The share of semantic hits that may be wrong.")
    threshold: float = Field(
        0.92, gt=0, le=1, description="The cosine that a hit needs until there is evidence."
    )
    min_audit_rate: float = Field(
        0.02, gt=0, le=1, description="The chance that even the safest hit is audited."
    )
    max_audit_rate: float = Field(0.3, gt=0, le=1, description="No hit is audited with a higher chance.")
    audit_timeout_s: float = Field(
        3600, gt=0, description="Learned hits stop when none has been checked for this long."
    )
    max_judge_calls: int = Field(
        6, ge=1, description="The most judge calls that one miss or audit may cost, controls aside."
    )
    max_observations: int = Field(4000, ge=100, description="How many observations a tenant's log keeps.")

    @model_validator(mode="after")
    def _audit_rates_are_ordered(self) -> Self:
        if self.min_audit_rate > self.max_audit_rate:
            raise ValueError("min_audit_rate is above max_audit_rate")
        return self
