"""Runs small writing jobs together, so that many measures share a task, a file and a sync."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from streamcube.cube.store import chunks
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import (
    DataFile,
    Segment,
    Workspace,
)
from streamcube.cube.store.store import Session

T = TypeVar("T")


class Rewritten(NamedTuple, Generic[T]):
    old: Sequence[DataFile]
    new: Sequence[DataFile | Segment]
    found: T


Job = tuple[Callable[[Workspace], Rewritten[T]], int]
"""What to do, and about how many rows that handles."""


def run_bundled(
    change: Change, session: Session, jobs: Sequence[Job[T]], label: str, share: float = 1.0
) -> list[T]:
    """Swap the jobs' new files, which are durable, for their old ones. Gives what each found."""
    bundles: list[list[Callable[[Workspace], Rewritten[T]]]] = []
    room = 0
    for job, rows in jobs:
        if rows >= room:
            bundles.append([])
            room = chunks.CHUNK_ROWS // 4
        bundles[-1].append(job)
        room -= rows
    tasks = [partial(_run_bundle, session.workspace, bundle) for bundle in bundles]
    results = session.executor.run(tasks, label, work=sum(rows for _, rows in jobs), share=share)
    change.swap(
        (file for old, _, _ in results for file in old),
        (file for _, new, _ in results for file in new),
    )
    return [each for _, _, found in results for each in found]


def _run_bundle(
    workspace: Workspace, jobs: list[Callable[[Workspace], Rewritten[T]]]
) -> tuple[list[DataFile], list[DataFile], list[T]]:
    unsynced = _Unsynced(workspace.folder, workspace.lease)
    results = [job(unsynced if len(jobs) > 1 else workspace) for job in jobs]
    files, packs = [], defaultdict(list)
    for written in (each for result in results for each in result.new):
        if isinstance(written, Segment):
            packs[written.write, written.file.variant].append(written)
        else:
            files.append(written)
    files += [file for segments in packs.values() for file in packed(unsynced, segments)]
    unsynced.sync()
    return [file for result in results for file in result.old], files, [r.found for r in results]


def packed(workspace: Workspace, segments: list[Segment]) -> list[DataFile]:
    """Write them to one file."""
    first, total = segments[0], sum(segment.weight for segment in segments)
    write = partial(first.write, [segment.content for segment in segments])
    pack = workspace.write(first.file.kind, "", first.file.span, 0, write)
    return [
        replace(
            segment.file,
            path=pack.path,
            size=pack.size,
            hash=pack.hash,
            segment=number if len(segments) > 1 else None,
            share=segment.weight / total,
        )
        for number, segment in enumerate(segments)
    ]


@dataclass(frozen=True)
class _Unsynced(Workspace):
    """Its files get their places in `sync`."""

    drafts: list[str] = field(default_factory=list)

    def keep(self, name: str) -> None:
        if hasattr(os, "posix_fadvise"):  # which starts the writing, and does not wait for it
            with self.folder.draft(name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.drafts.append(name)

    def sync(self) -> None:
        self.folder.keep(self.drafts)
