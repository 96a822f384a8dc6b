"""The history of jobs as the service's clients see it: with files' names, but not their folders."""

import os
import re
from pathlib import Path

import pandas as pd

from streamcube.cubes import Cube

_FOLDERS = re.compile(r"(?<![\w/:.])/(?:[^/\s]+/)+")


def shown_history(cube: Cube) -> pd.DataFrame:
    jobs, folder = cube.jobs(), Path(cube.info()["path"])
    jobs["error"] = jobs["error"].str.replace(str(folder), folder.name)
    of_files = jobs["kind"].isin(["ingest", "backup"])
    failed = jobs.loc[of_files & jobs["error"].notna(), ["description", "error"]]
    for row, path, error in failed.itertuples():
        # The message may name other files too, such as those of a list.
        jobs.at[row, "error"] = _FOLDERS.sub("", error.replace(path, _name(path)))
    jobs.loc[of_files, "description"] = [_name(path) for path in jobs["description"][of_files]]
    return jobs


def _name(path: str) -> str:
    return os.path.basename(os.path.normpath(path))
