"""Telling the semantic tier what is right and wrong: clients' reports, reviews and calibration."""

from typing import Any

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field

from cache.answers import MAX_COMPARED_CHARS
from cache.semantic.folding import fold
from cache.semantic.messages import APPROVED_ID_START, MAX_PAIRS
from serve.admin.access import Served, known_tenant, router_for
from serve.api.errors import ApiError

CALIBRATION_TIMEOUT_S = 1800

tenant, admin = router_for(None), router_for("admin")
ROUTERS = (tenant, admin)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class WrongHit(Strict):
    id: str = Field(
        pattern=f"^({APPROVED_ID_START})?[0-9a-f]{{32}}$",
        description="The `key` of the reply's Cache-Status.",
    )
    question: str = Field(min_length=1, max_length=MAX_COMPARED_CHARS, description="What was asked.")


class Verdict(Strict):
    correct: bool


class Pair(Strict):
    a: str = Field(min_length=1, max_length=MAX_COMPARED_CHARS)
    b: str = Field(min_length=1, max_length=MAX_COMPARED_CHARS)
    same: bool


class Calibration(Strict):
    tenant: str | None = None
    pairs: list[Pair] = Field(min_length=1, max_length=MAX_PAIRS)
    store: bool = Field(False, description="Keep the result as the tenant's starting calibration.")


@tenant.post("/v1/cache/report")
async def report_wrong_hit(services: Served, request: Request, report: WrongHit) -> dict[str, bool]:
    """That entry is no longer served for that question."""
    approved = services.approved.all().get(report.id)
    if (
        approved
        and approved.tenant == request.state.tenant
        and fold(approved.question) == fold(report.question)
    ):
        raise ApiError(409, "That answer is approved for this very question. An operator can remove it.")
    if not await services.semantic.manage("report_wrong", request.state.tenant, report.id, report.question):
        raise ApiError(404, "There is no such entry in the semantic tier.", param="id")
    return {"reported": True}


@admin.get("/admin/semantic/samples")
async def samples(services: Served, tenant: str | None = None) -> dict[str, Any]:
    return {"samples": await services.semantic.manage("samples", tenant)}


@admin.post("/admin/semantic/samples/{id}")
async def review(services: Served, id: str, verdict: Verdict) -> dict[str, bool]:
    if not await services.semantic.manage("review", id, verdict.correct):
        raise ApiError(404, "There is no such sample. It may have expired or been reviewed.")
    return {"reviewed": True}


@admin.post("/admin/semantic/calibrate")
async def calibrate(services: Served, calibration: Calibration) -> dict[str, Any]:
    pairs = [(pair.a, pair.b, pair.same) for pair in calibration.pairs]
    report: dict[str, Any] = await services.semantic.manage(
        "calibrate",
        known_tenant(services, calibration.tenant),
        pairs,
        calibration.store,
        timeout_s=CALIBRATION_TIMEOUT_S,
    )
    return report
