"""`rmo view`."""

import argparse
from contextlib import suppress

import anyio

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import existing_journal
from rmo_async.cli.printing import tell
from rmo_async.errors import InputError
from rmo_async.view.site import Viewer
from rmo_async.web import WebServer, listen


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {args.port}.")
    viewer = Viewer(existing_journal(args.folder))
    with listen("127.0.0.1", args.port, who="rmo view", advice="Try --port 0.") as listener:
        viewer.read_ahead()
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/{viewer.secret}/", flush=True)
        tell("Open that address in a browser. Ctrl-C stops the page.")

        async def serve() -> None:
            await WebServer(viewer.routes(), listener).serve()

        with suppress(KeyboardInterrupt):
            anyio.run(serve)
    return Exit.OK
