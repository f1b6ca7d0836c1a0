"""Routes for approved answers."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from cache.approved import MAX_ANSWERS, Approved
from cache.store.purge import Selector, Text
from serve.admin.access import Served, known_tenant, router_for
from serve.admin.invalidation import remove
from serve.api.errors import ApiError
from serve.pipeline.values import validated

admin = router_for("admin")
ROUTERS = (admin,)


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: str
    answer: str
    namespace: str = ""
    replaces: Text | None = Field(None, description="The id of a wrong entry, which is purged.")


class Approval(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tenant: str | None = None
    answers: list[Row] = Field(max_length=MAX_ANSWERS)


@admin.post("/admin/answers")
async def approve(services: Served, approval: Approval) -> dict[str, Any]:
    """All or nothing. A question that already has an approved answer gets the new one."""
    tenant = known_tenant(services, approval.tenant)
    items = [
        validated(Approved, {"tenant": tenant, **row.model_dump(exclude={"replaces"})})
        for row in approval.answers
    ]
    answers_by_id: dict[str, str] = {}
    for item in items:
        if answers_by_id.setdefault(item.id, item.answer) != item.answer:
            raise ApiError(400, f"The question {item.question!r} is given two different answers.")
    await services.approved.add(items)
    replaced = [Selector(id=row.replaces, tenant=tenant) for row in approval.answers if row.replaces]
    return {"ids": [item.id for item in items], "num_replaced": (await remove(services, *replaced))["count"]}


@admin.get("/admin/answers")
async def list_answers(services: Served, tenant: str | None = None) -> dict[str, Any]:
    items = services.approved.all().items()
    wanted = ((id, item) for id, item in items if tenant in (None, item.tenant))
    return {"answers": [{"id": id, **item.model_dump(exclude={"format"})} for id, item in wanted]}


@admin.delete("/admin/answers/{id}")
async def withdraw(services: Served, id: str) -> dict[str, str]:
    if not await services.approved.remove(id):
        raise ApiError(404, "There is no such approved answer.")
    return {"deleted": id}
