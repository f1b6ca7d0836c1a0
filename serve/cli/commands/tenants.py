"""`tenant` and `rotate-key`."""

from typing import Annotated, Any, Literal

import typer

from serve.cli.client import admin, segment
from serve.cli.options import DEFAULT_URL, AsJson, Url
from serve.cli.output import note, say, show, table

AS_CONFIGURED = "`config` returns it to the config."


def tenant(
    name: Annotated[str, typer.Argument(help="`default` on a server with no keys.")],
    exact: Annotated[
        Literal["on", "off", "shadow", "config"] | None,
        typer.Option(help=f"Switch the exact tier. {AS_CONFIGURED}"),
    ] = None,
    semantic: Annotated[
        Literal["on", "learned", "threshold", "shadow", "off", "config"] | None,
        typer.Option(help=f"Switch the semantic tier. {AS_CONFIGURED}"),
    ] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Show a tenant's tiers, or switch them while running."""
    wanted = {"exact": exact, "semantic": semantic}
    switches = {tier: None if mode == "config" else mode for tier, mode in wanted.items() if mode}
    path = f"/admin/tenants/{segment(name)}"
    show(admin(url, "PUT", path, switches) if switches else admin(url, "GET", path), as_json, _print_tiers)


def rotate_key(
    name: Annotated[str, typer.Argument(help="admin, invalidate, read or tenant:NAME.")],
    grace_s: Annotated[float, typer.Option(min=0, help="Seconds for which the old key still works.")] = 0,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Replace a key, and print the new one."""
    reply = admin(url, "POST", f"/admin/keys/{segment(name)}/rotate", {"grace_s": grace_s})
    show(reply, as_json, reply["key"])
    old = f"works for {grace_s:,.0f} s more" if grace_s else "no longer works"
    note(f"The new key is shown only once. The old one {old}.")


def _print_tiers(reply: dict[str, Any]) -> None:
    rows = ((model, tiers["exact"], tiers["semantic"]) for model, tiers in reply["models"].items())
    table(("model", "exact", "semantic"), rows)
    if switched := [f"{tier} {mode}" for tier, mode in reply["switches"].items() if mode]:
        say(f"Switched while running: {', '.join(switched)}.")
