"""Opens the socket, and runs the app on uvicorn."""

import contextlib
import gc
import ipaddress
import logging
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvicorn

from mmrec_fast._runtime.spelling import spelling_flags
from mmrec_fast.server.app import create_app
from mmrec_fast.server.live_run import LiveRun

log = logging.getLogger(__name__)


def run_app(app: Any, listener: socket.socket) -> None:
    gc.freeze()  # or each full collection would walk through torch's modules, and stall a request
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", server_header=False
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def listen(run: Path, host: str, port: int, other_names: Sequence[str]) -> None:
    live = LiveRun(run)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    address, port = listener.getsockname()[:2]
    names = None
    if ipaddress.ip_address(address).is_loopback:
        names = ["localhost", host, address, *other_names]
    else:
        log.warning("Anyone who can reach this port can read every user's history")
    log.info("Serving %s at http://%s:%d", run, f"[{address}]" if ":" in address else address, port)
    with listener, spelling_flags(False):
        run_app(create_app(live, names), listener)
