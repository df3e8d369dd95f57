"""What is checked of every request before a route sees it, and how a refusal is sent."""

import json
from collections.abc import Collection
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmrec_fast.server.schemas import MOST_BODY_BYTES


def json_response(content: Any, status: int = 200) -> Response:
    """In ASCII, so that any text that a request held can be sent back."""
    return Response(json.dumps(content), status, media_type="application/json")


def _host_name(header: str) -> str:
    return (
        header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    ).lower()


class Guards:
    """Limits the body. With `host_names`, it also refuses a request for any other name, which is how
    a web page would reach a server on loopback (DNS rebinding)."""

    def __init__(self, app: ASGIApp, host_names: Collection[str] | None) -> None:
        self.app = app
        self.host_names = host_names and {
            _host_name(name) if name.count(":") == 1 else name.lower() for name in host_names
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        host = dict(scope["headers"]).get(b"host", b"localhost").decode("latin-1")
        if self.host_names and (name := _host_name(host)) not in self.host_names:
            cause = f"this server does not answer to the name {name!r}. Start it with --allow-host."
            return await json_response({"detail": cause}, 400)(scope, receive, send)
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MOST_BODY_BYTES:
                raise HTTPException(413, f"the body must be at most {MOST_BODY_BYTES:,} bytes")
            return message

        return await self.app(scope, limited, send)
