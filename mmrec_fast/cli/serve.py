"""The command that serves a run over HTTP."""

from typing import Annotated

from typer import Option

from mmrec_fast._runtime.extras import require
from mmrec_fast.cli import options as o


def serve(
    run: o.Run,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 is every one.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None,
        o.text("Another name by which a proxy on this machine asks for it.", "NAME"),
    ] = None,
) -> None:
    """Answer requests for recommendations over HTTP, with a page at / for looking at them."""
    for package in ("fastapi", "uvicorn"):
        require(package, "serve")
    from mmrec_fast.server.listening import listen

    listen(run, host, port, allow_host or [])
