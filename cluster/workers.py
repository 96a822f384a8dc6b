"""Starts or joins a Dask cluster, on first need."""

import atexit
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack
from importlib.metadata import distributions
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamcube.cluster import watchdog
from streamcube.cube.arguments import whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import cores

if TYPE_CHECKING:
    from distributed import Client

_JOIN_SECONDS = 10
_embedded_lock = threading.Lock()
_embedded: dict[int, "Client"] = {}  # by process id, since a forked child cannot use its parent's


class Workers:
    """The `cluster` of one open cube: None, a number of processes, an address or a client."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = checked_cluster(cluster)
        self._client: Client | None = None
        self._joining: Future[Client] | None = None
        self._processes: list[subprocess.Popen[bytes]] = []
        self._cleanup = ExitStack()
        self._lock = threading.RLock()

    @property
    def is_embedded(self) -> bool:
        return self._cluster is None

    def join(self, marker: Path) -> None:
        """Connect to the user's own cluster now, and check that its workers can see `marker`."""
        if self.is_embedded or isinstance(self._cluster, int):
            return
        client = self.client()
        if client.status != "running":
            raise watchdog.ClusterLost("the connection to the scheduler was lost")
        if lacking := _failing(client, find_spec, "streamcube"):
            raise StreamCubeError(
                f"The workers {lacking} cannot import streamcube. Install it there."
            )
        if (ours := _own_version()) and (lacking := _failing(client, _version_check(), ours)):
            raise StreamCubeError(
                f"The workers {lacking} have another version of streamcube. Install {ours} there."
            )
        if lacking := _failing(client, os.path.exists, str(marker)):
            raise StreamCubeError(
                f"The workers {lacking} cannot see {marker}. Put the cube on a file system "
                "that they share with this machine, under the same path."
            )

    def client(self) -> "Client":
        with self._lock:
            if self.is_embedded:
                return _embedded_client()
            if isinstance(self._cluster, str) and self._client and self._client.status != "running":
                self._client = None  # its scheduler was lost, and may be back
                self._cleanup.close()
            if self._client is None:
                self._client = self._connect()
            if self._client.status in ("closing", "closed"):
                raise StreamCubeError(
                    "The Dask client is closed. Open the cube with a live cluster."
                )
            return self._client

    def replace_dead(self) -> None:
        with self._lock:
            for place, process in enumerate(self._processes):
                if process.poll() is not None:
                    _stop([process])
                    self._processes[place] = self._spawn()

    def close(self) -> None:
        """Stop what was started here. The embedded cluster and the user's own client go on."""
        with self._lock:
            processes, self._processes = self._processes, []
            _stop(processes)
            self._cleanup.close()
            if joining := self._joining:
                joining.add_done_callback(_leave_if_joined)
            self._client = self._joining = None
            atexit.unregister(self.close)

    def _connect(self) -> "Client":
        from distributed import Client

        if isinstance(self._cluster, Client):
            return self._cluster
        if isinstance(self._cluster, int):
            self._client = _local_client(self._cleanup, threads=0)
            self._processes = [self._spawn() for _ in range(self._cluster)]
            atexit.register(self.close)
            return self._client
        try:
            client = self._joined()
        except (OSError, ValueError, TypeError) as error:
            raise StreamCubeError(
                f"Cannot reach a Dask scheduler at {self._cluster!r} "
                f"({str(error) or 'no answer'}). "
                "Check the address, or leave out cluster= to work in this process."
            ) from None
        self._cleanup.callback(_leave, client)
        return client

    def _joined(self) -> "Client":
        """Dask greets a frozen scheduler for good, so that is left to a thread, one at a time."""
        if self._joining is None:
            self._joining = Future()
            arguments = self._cluster, self._joining
            threading.Thread(target=_join, args=arguments, daemon=True).start()
        joining = self._joining
        if wait([joining], _JOIN_SECONDS + 1).done:
            self._joining = None
        return joining.result(0)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        """A new interpreter, not multiprocessing, which would run the user's script again."""
        assert self._client is not None
        threads = max(1, cores() // self._cluster)
        one_thread = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
        )
        module = [sys.executable, "-P", "-m", "streamcube.cluster.worker_process"]
        return subprocess.Popen(
            [*module, self._client.scheduler.address, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | one_thread,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )


def checked_cluster(cluster: Any) -> Any:
    if cluster is None or isinstance(cluster, str) or hasattr(cluster, "scheduler_info"):
        return cluster
    if isinstance(cluster, bool) or not hasattr(cluster, "__index__"):
        raise StreamCubeError(
            "cluster must be a distributed.Client, a scheduler address or a number of worker "
            f"processes, not {cluster!r}."
        )
    return whole_number("cluster", cluster, least=1)


def _own_version() -> str | None:
    return next((found.version for found in distributions(name="streamcube")), None)


def _version_check() -> Callable[[str], bool]:
    """A lambda travels whole, so it also runs on a worker whose streamcube lacks this function."""
    return lambda ours: all(d.version == ours for d in islice(distributions(name="streamcube"), 1))


def _failing(client: "Client", check: Callable[[str], object], argument: str) -> list[str]:
    asking = watchdog.begin(client, lambda: client.run(lambda: bool(check(argument))))
    try:
        answers = asking.result(watchdog.SILENT_SECONDS)
    except (OSError, CancelledError):
        asking.cancel()
        raise StreamCubeError(
            "The Dask scheduler, or one of its workers, does not answer. Check them and retry."
        ) from None
    return sorted(worker for worker, passed in answers.items() if not passed)


def _join(address: str, outcome: Future["Client"]) -> None:
    from distributed import Client

    try:
        outcome.set_result(Client(address, timeout=_JOIN_SECONDS, set_as_default=False))
    except Exception as error:
        outcome.set_exception(error)


def _leave_if_joined(joining: Future["Client"]) -> None:
    if joining.exception() is None:
        _leave(joining.result())


def _leave(client: "Client") -> None:
    try:
        client.close(timeout=_JOIN_SECONDS / 2)
    except (OSError, RuntimeError):  # a frozen scheduler does not say goodbye
        client.status = "closed"  # or the garbage collector would wait for it again


def _stop(processes: list["subprocess.Popen[bytes]"]) -> None:
    for process in processes:
        assert process.stdin is not None
        process.stdin.close()
    for process in processes:
        try:
            process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _embedded_client() -> "Client":
    with _embedded_lock:
        client = _embedded.get(os.getpid())
        if client is None or client.status != "running":
            cleanup = ExitStack()
            client = _embedded[os.getpid()] = _local_client(cleanup, threads=cores())
            atexit.register(cleanup.close)
        return client


class _NoSpans:
    """In place of Dask's record of each spell of work, which a scheduler keeps for good."""

    def __init__(self, scheduler: object) -> None:
        pass

    def observe_tasks(self, *_: object, **__: object) -> dict[str, Any]:
        return {}

    def heartbeat(self, *_: object) -> None:
        pass


def _local_client(cleanup: ExitStack, *, threads: int) -> "Client":
    """A scheduler in this process, and a worker if it is to have threads, all on loopback."""
    import dask
    from distributed import Client, LocalCluster
    from distributed.scheduler import DEFAULT_EXTENSIONS

    extensions = DEFAULT_EXTENSIONS | {"spans": _NoSpans}
    # Message logs would keep every task's arguments alive.
    with dask.config.set({"distributed.admin.low-level-log-length": 0}):
        cluster = LocalCluster(
            n_workers=1 if threads else 0,
            threads_per_worker=threads or 1,
            processes=False,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "extensions": extensions},
            memory_limit=0,  # the process is the user's, whose own data must not pause the worker
            silence_logs=logging.ERROR,
        )
        cleanup.callback(cluster.close)
        client = Client(cluster, set_as_default=False)
    cleanup.callback(client.close)
    return client
