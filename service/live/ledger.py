"""What live input remembers across restarts, in a table that it adds to the catalog."""

import json
from typing import Any

from streamcube.cube.store.store import Store, storage_errors

_TABLE = """
create table if not exists live (
    topic text not null, key text not null, value text not null, primary key (topic, key)
) without rowid
"""


class Ledger:
    """JSON values by key, for one thread. One that fails to be saved goes with the next."""

    def __init__(self, store: Store, topic: str) -> None:
        self._store = store
        self._topic = topic
        self._unsaved: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        if key in self._unsaved:
            return self._unsaved[key]
        with storage_errors(self._store.folder), self._store.catalog.reading() as database:
            if not database.execute("select 1 from sqlite_master where name = 'live'").fetchone():
                return None
            query = "select value from live where topic = ? and key = ?"
            row = database.execute(query, (self._topic, key)).fetchone()
        return row and json.loads(row[0])

    def set(self, key: str, value: Any) -> None:
        """It is durable with the next commit at the latest: they share one write-ahead log."""
        self._unsaved[key] = value
        rows = [(self._topic, key, json.dumps(value)) for key, value in self._unsaved.items()]
        catalog = self._store.catalog
        with storage_errors(self._store.folder), catalog.writing(durable=False) as database:
            database.execute(_TABLE)
            database.executemany("insert or replace into live values (?, ?, ?)", rows)
        self._unsaved.clear()
