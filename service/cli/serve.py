"""`serve`."""

import gc
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamcube.service.cli.flags import Decorator, parsed_option
from streamcube.service.cli.program import cube_command, open_cube
from streamcube.service.server.settings import MEGABYTE, Settings

if TYPE_CHECKING:
    from logging import Logger

_M_ARENA_MAX = -8


def _webhooks(texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if not all(name and url for name, _, url in pairs):
        raise click.BadParameter("Give NAME=URL, such as pager=https://example.org/hook.")
    return {name: url for name, _, url in pairs}


def _json_object(_: click.Context, __: click.Parameter, text: str) -> dict[str, Any]:
    import json

    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        raise click.BadParameter('Give a JSON object, such as {"columns": "room"}.') from None


def _size_option(flag: str, default: int, meaning: str) -> Decorator:
    """Given in megabytes, and passed on in bytes."""
    return click.option(
        flag,
        metavar="MB",
        type=click.IntRange(1),
        default=default // MEGABYTE,
        show_default=True,
        callback=lambda _, __, megabytes: megabytes * MEGABYTE,
        help=meaning,
    )


@cube_command()
@click.option("--port", type=click.IntRange(0, 65535), default=Settings.port, show_default=True)
@click.option("--host", default=Settings.host, help="By default loopback. Any other needs a token.")
@click.option(
    "--watch",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Ingest the files that appear or grow in this folder.",
)
@click.option(
    "--watch-options",
    metavar="JSON",
    default="{}",
    callback=_json_object,
    help="Options of ingest for those files.",
)
@parsed_option(
    "--webhook",
    "webhooks",
    metavar="NAME=URL",
    envvar="STREAMCUBE_WEBHOOKS",
    parse=_webhooks,
    help="An action that rules can name: a webhook, Alertmanager or a chat. May be repeated.",
)
@click.option("--url", help="Where people reach the dashboard, for the links in alerts.")
@_size_option(
    "--max-body",
    Settings.max_body,
    "The largest body of a query or live write, also once decompressed.",
)
@_size_option("--max-upload", Settings.max_upload, "The same for a file or table to ingest.")
@click.option(
    "--max-samples",
    type=click.IntRange(min=1),
    default=Settings.max_samples,
    show_default=True,
    metavar="N",
    help="The most samples in the answer to a remote read.",
)
@click.option("--verbose", is_flag=True, help="Log every request, not only those refused.")
def serve(path: str, verbose: bool, **chosen: Any) -> None:
    """Run the service and its dashboard.

    It takes live data, runs schedules and rules, and answers queries.
    STREAMCUBE_TOKEN sets the token, and STREAMCUBE_READ_TOKEN one that can only read.
    """
    stop = stop_on_signals()
    _share_one_heap()

    from streamcube.service.server.running import serving

    if "://" in path:
        raise click.BadParameter("Give a cube's folder, not a URL.", param_hint="CUBE")
    settings = Settings.with_tokens(**chosen)
    log = start_log(verbose=verbose)
    with serving(open_cube(path), settings) as url:
        gc.freeze()  # or each full collection would stop all threads to go through the libraries
        log.info("Serving %s at %s%s", path, url, " with a token" if settings.token else "")
        stop.wait()
        log.info("Stopping")
    log.info("Stopped")


def _share_one_heap() -> None:
    """glibc gives each thread its own, and each keeps up to 64 MB that nothing can give back."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM or Ctrl-C sets. A second one ends the process at once."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return stop


def start_log(*, verbose: bool = False) -> "Logger":
    import logging

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    for name in ("streamcube", "uvicorn"):  # not the root, where Dask would add its own chatter
        logging.getLogger(name).handlers = [handler]
    log = logging.getLogger("streamcube")
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    return log
