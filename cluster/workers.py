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
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from streamcube.cluster import watchdog
from streamcube.cube.arguments import whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import cores
from streamcube.cube.store.bucket import Bucket
from streamcube.cube.store.folder import Folder
from streamcube.cube.threads import in_thread, is_exiting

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
        self.are_shared = False
        """Whether many jobs run at once, as in a service, and so should queue for them."""

    @property
    def is_embedded(self) -> bool:
        return self._cluster is None

    @property
    def are_the_users(self) -> bool:
        """Whether they were given by an address or a client, and so may be on other hosts."""
        return not (self.is_embedded or isinstance(self._cluster, int))

    def join(self, folder: Folder) -> None:
        """Connect to the user's own cluster now, and check that its workers reach the files."""
        client = self.client()
        if client.status != "running":
            raise watchdog.ClusterLost
        ours = _own_version()
        if lacking := _differing(client, partial(version, "streamcube"), ours):
            raise StreamCubeError(
                f"The workers {lacking} lack streamcube, or have another version of streamcube. "
                f"Install {ours} there."
            )
        if lacking := _differing(client, partial(_reaches, folder), True):
            advice = (
                "Give them its endpoint and credentials, in the variables that begin with AWS_."
                if isinstance(folder, Bucket)
                else "Put the cube on a file system that they share with this machine, under the "
                "same path; or create it with data='s3://...'."
            )
            raise StreamCubeError(f"The workers {lacking} cannot see {folder}. {advice}")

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
                joining.add_done_callback(_leave)
            self._client = self._joining = None
            atexit.unregister(self.close)

    def _connect(self) -> "Client":
        from distributed import Client

        if isinstance(self._cluster, Client):
            return self._cluster
        if isinstance(self._cluster, int):
            self._client = _local_client(self._cleanup, has_worker=False)
            self._processes = [self._spawn() for _ in range(self._cluster)]
            atexit.register(self.close)
            return self._client
        # Dask greets a frozen scheduler for good, so that is left to a thread, one at a time.
        if self._joining is None:
            connect = partial(Client, self._cluster, timeout=_JOIN_SECONDS, set_as_default=False)
            self._joining = in_thread(connect)
        if wait([joining := self._joining], _JOIN_SECONDS + 1).done:
            self._joining = None
        try:
            client = joining.result(0)
        except (OSError, ValueError, TypeError) as error:
            raise StreamCubeError(
                f"Cannot reach a Dask scheduler at {self._cluster!r} "
                f"({str(error) or 'no answer'}). "
                "Check the address, or leave out cluster= to work in this process."
            ) from None
        self._cleanup.callback(_leave, joining)
        return client

    def _spawn(self) -> "subprocess.Popen[bytes]":
        """Start a worker in a new interpreter. Multiprocessing would rerun the user's script."""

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


def _reaches(folder: Folder) -> bool:
    try:
        return folder.is_reachable()
    except OSError:
        return False


def _own_version() -> str:
    return version("streamcube")


def _differing(client: "Client", question: Callable[[], object], expected: object) -> list[str]:
    """The workers that give another answer."""
    asking = in_thread(partial(client.run, question, on_error="return"))
    try:
        answers = asking.result(watchdog.SILENT_SECONDS)
    except (OSError, CancelledError):
        answers = None
    if answers is None or any(isinstance(answer, OSError) for answer in answers.values()):
        raise StreamCubeError(
            "The Dask scheduler, or one of its workers, does not answer. Check them and retry."
        )
    return sorted(worker for worker, answer in answers.items() if answer != expected)


def _leave(joining: Future["Client"]) -> None:
    """Close a client that has joined, without waiting long for a frozen scheduler."""
    if joining.exception() is None:
        wait([in_thread(partial(joining.result().close, timeout=None))], _JOIN_SECONDS / 2)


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
            client = _embedded[os.getpid()] = _local_client(cleanup, has_worker=True)
            atexit.register(cleanup.close)
        return client


def _is_before_exit(record: logging.LogRecord) -> bool:
    """A scheduler complains of each task that reaches it as the program ends."""
    return not is_exiting()


def _local_client(cleanup: ExitStack, *, has_worker: bool) -> "Client":
    """A scheduler in this process, and perhaps a worker of threads, all on loopback."""
    import dask
    from distributed import Client, LocalCluster
    from distributed.stealing import WorkStealing

    logging.getLogger("distributed.scheduler").addFilter(_is_before_exit)
    # Message logs would keep every task's arguments alive, and Dask's usual extensions a record
    # of every job.
    with dask.config.set({"distributed.admin.low-level-log-length": 0}):
        cluster = LocalCluster(
            n_workers=int(has_worker),
            threads_per_worker=cores(),
            processes=False,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "extensions": {"stealing": WorkStealing}},
            extensions={},
            memory_limit=0,  # the process is the user's, whose own data must not pause the worker
            silence_logs=logging.ERROR,
        )
        cleanup.callback(cluster.close)
        client = Client(cluster, set_as_default=False)
    cleanup.callback(client.close)
    return client
