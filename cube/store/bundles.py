"""Runs small writing jobs together, so that many measures share a task and a wait for the disk."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from streamcube.cube.executor import Executor
from streamcube.cube.store import chunks
from streamcube.cube.store.files import SUFFIXES, DataFile, Kind, Workspace, sync_file, sync_folder
from streamcube.cube.store.hashes import hash_of
from streamcube.cube.timeline.spans import Span

T = TypeVar("T")
Job = tuple[Callable[[Workspace], T], int]
"""What to do, and about how many rows that handles."""


def run_bundled(
    executor: Executor, workspace: Workspace, jobs: Sequence[Job[T]], label: str, share: float = 1.0
) -> list[T]:
    """Their results in order. All that they wrote is durable on return."""
    bundles: list[list[Callable[[Workspace], T]]] = []
    room = 0
    for job, rows in jobs:
        if rows >= room:
            bundles.append([])
            room = chunks.CHUNK_ROWS // 4
        bundles[-1].append(job)
        room -= rows
    tasks = [partial(_run_bundle, workspace, bundle) for bundle in bundles]
    results = executor.run(tasks, label, work=sum(rows for _, rows in jobs), share=share)
    return [result for bundle in results for result in bundle]


def _run_bundle(workspace: Workspace, jobs: list[Callable[[Workspace], T]]) -> list[T]:
    if len(jobs) == 1:
        return [jobs[0](workspace)]
    unsynced = _Unsynced(workspace.folder, workspace.lease)
    results = [job(unsynced) for job in jobs]
    unsynced.sync()
    return results


@dataclass(frozen=True)
class _Unsynced(Workspace):
    """Its files get their places in `sync`. A file system then commits its journal about once."""

    drafts: list[tuple[Path, Path]] = field(default_factory=list)

    def write(
        self, kind: Kind, owner: str, span: Span, rows: int, writer: Callable[[Path], object]
    ) -> DataFile:
        draft = self.scratch_path(SUFFIXES[kind])
        writer(draft)
        size, digest = draft.stat().st_size, hash_of(draft)
        if hasattr(os, "posix_fadvise"):  # which starts the writing, and does not wait for it
            with draft.open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        path = f"{kind}/{draft.name}"
        self.drafts.append((draft, self.folder / path))
        return DataFile(kind, owner, path, span, rows, size, digest)

    def sync(self) -> None:
        for draft, _ in self.drafts:
            sync_file(draft)
        for draft, path in self.drafts:
            draft.rename(path)
        for folder in {path.parent for _, path in self.drafts}:
            sync_folder(folder)
