import bz2
import gc
import gzip
import io
import lzma
import random
import tarfile
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamcube as sc
from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.readers.errors import FileTooLarge
from streamcube.readers.files.limits import at_most
from streamcube.readers.readings import read_readings

FRAME = pd.DataFrame(
    {
        "time": pd.date_range("2024-03-01", periods=6, freq="90min", unit="us"),
        "room": ["007", "413", "NA"] * 2,
        "co2": [0.1, 400, 1e-7, -3.25, 123456.789, 2],
    }
)
ONE_ROOM = b"time,co2\n2024-03-01 00:00,1\n2024-03-01 00:01,2\n"


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    def save(buffer):
        with zipfile.ZipFile(buffer, "w", method) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return saved(save)


def tarred(content):
    def save(buffer):
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            entry = tarfile.TarInfo("./export/data")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    return saved(save)


def arrow(table, writer, compression=None):
    def save(buffer):
        options = pa.ipc.IpcWriteOptions(compression=compression)
        with writer(buffer, table.schema, options=options) as opened:
            opened.write_table(table)

    return saved(save)


def as_lines(frame):
    rows = frame.itertuples()
    return "".join(f"co2,room={r.room} value={r.co2} {r.time.value}\n" for r in rows).encode()


FORMATS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "xlsx": lambda frame: saved(
        lambda buffer: frame.to_excel(buffer, index=False, engine="openpyxl")
    ),
    "json": lambda frame: frame.to_json(orient="records", date_format="iso").encode(),
    "jsonl": lambda frame: frame.to_json(orient="records", date_format="iso", lines=True).encode(),
    "parquet": lambda frame: frame.to_parquet(),
    "arrow file": lambda frame: arrow(pa.table(frame), pa.ipc.new_file, "lz4"),
    "arrow stream": lambda frame: arrow(pa.table(frame), pa.ipc.new_stream),
    "line protocol": as_lines,
}
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped({"export/data": content, "__MACOSX/export/._data": b"\0\5"}),
    "tar.gz": tarred,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_in_every_packing_under_a_false_name(read, write, kind):
    content, expected = FORMATS[kind](FRAME), read(FRAME).rows
    for pack in PACKINGS.values():
        path = write(pack(content), "data.txt")
        assert read(path).rows == expected
    with at_most(1 << 20):
        assert read(path).rows == expected


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind != "line protocol"])
def test_events_in_every_format(tmp_path, write, kind):
    events = FRAME.assign(co2=list("abcabc")).rename(columns={"co2": "bird"})
    with sc.create(tmp_path / "cube", levels=["room"], unit="1min") as cube:
        cube.ingest_events("a", events, time="time", stream="room", item="bird")
        path = write(bz2.compress(FORMATS[kind](events)))
        cube.ingest_events("b", path, time="time", stream="room", item="bird")
        found, expected = (cube.sql(f"from {name} order by all") for name in "ba")
    assert len(found) == 6 and found.equals(expected)


@pytest.mark.parametrize("packing", [name for name in PACKINGS if name != "plain"])
def test_a_packed_file_that_was_cut_short(read, write, packing):
    content = PACKINGS[packing](FORMATS["jsonl"](FRAME))
    with pytest.raises(StreamCubeError, match="is it complete"):
        read(write(content[:-12]))


@pytest.mark.parametrize(
    "kind", ["xlsx", "json", "jsonl", "parquet", "arrow file", "arrow stream", "line protocol"]
)
def test_a_file_that_was_cut_short(read, write, kind):
    with pytest.raises(StreamCubeError, match="is it complete"):
        read(write(FORMATS[kind](FRAME)[:-12]))


@pytest.mark.parametrize(
    "kind", ["json", "jsonl", "parquet", "arrow file", "arrow stream", "line protocol"]
)
def test_damage_gives_an_error_of_ours_or_none(read, write, kind):
    rng, content, refused = random.Random(1), FORMATS[kind](FRAME), 0
    for _ in range(60):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            with at_most(1 << 20):
                outcome = read(write(bytes(damaged)))
        except StreamCubeError:
            refused += 1
        else:
            refused += bool(outcome.rejected)
    assert refused


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(b" \n"), "is empty"),
        (random.Random(0).randbytes(4000), "is no text"),
        (bytes(4000), "is no text"),
        (b"<!DOCTYPE html><title>502 Bad Gateway</title>", "web page titled '502 Bad Gateway'"),
        (b"<?xml version='1.0'?><Error/>", "XML"),
        (b"%PDF-1.7", "PDF"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        (zipped({"README.md": "Hello"}), "no data files"),
        (zipped({"a.csv": ONE_ROOM}).replace(b"\x14\0\0\0\x08", b"\x14\0\x01\0\x08"), "encrypted"),
        (zipped({"a": zipped({"b": tarred(tarred(ONE_ROOM))})}), "too many times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_data(read, write, content, message):
    with pytest.raises(StreamCubeError, match=message):
        read(write(content))


def test_members_are_labelled_by_their_names(read, write, tmp_path):
    members = {"4/10.csv": ONE_ROOM, "4/9.csv": ONE_ROOM, "../../up.csv": ONE_ROOM}
    path = write(zipped(members | {"README.txt": "Rooms", "4/.DS_Store": "\0"}), "in/logs.zip")
    outcome = read(path, labels=lambda member: {"room": member.stem})
    assert outcome.series == ["9", "9", "10", "10", "up", "up"]
    assert any("README.txt" in note for note in outcome.notes)
    assert read(path / "4/{room}.csv").series == ["9", "9", "10", "10"]
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]
    with pytest.raises(StreamCubeError, match="No member"):
        read(path / "*.json")


def test_a_folder_is_its_data_files(read, write, tmp_path):
    write(FORMATS["csv"](FRAME[:3]), "a.csv")
    write(FORMATS["parquet"](FRAME[3:]), "later/b")
    write("room,floor\n007,0\n413,4\nNA,1\n", "rooms.csv")
    for litter in ("~$a.xlsx", ".hidden/x.csv", "README.md"):
        write("no data", litter)
    with sc.create(tmp_path / "my.cube", levels=["floor", "room"], unit="1min") as cube:
        for _ in range(2):
            assert cube.ingest(tmp_path, labels=tmp_path / "rooms.csv").accepted == 6


def test_rejections_name_the_member_and_the_place(write):
    members = {
        "a.lp": as_lines(FRAME) + b"air,room=a co2=x 1\nair co2=1e999 1709251200000000000\n",
        "b.jsonl": FORMATS["jsonl"](FRAME) + b"oops\n",
        "c.xlsx": FORMATS["xlsx"](FRAME.assign(co2=[1, 2, "#REF!", 4, 5, 6])),
    }
    path, tally = write(zipped(members), "logs.zip"), Tally()
    list(
        read_readings(
            path,
            Schema.checked(levels=["room"], attributes=(), unit="1min", timezone="UTC"),
            tally,
            {},
        )
    )
    places = [text.split(": ")[0] for own in tally.examples.values() for text in own]
    assert places == [
        f"{path}/a.lp, line 7",
        f"{path}/a.lp, row 8",
        f"{path}/b.jsonl, line 7",
        f"sheet 'Sheet1' of {path}/c.xlsx, cell C4",
    ]


def test_a_partitioned_folder(read, tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["room"], index=False)
    assert sorted(read(tmp_path).rows) == sorted(read(FRAME).rows)


def test_temporary_files_are_removed(read, write, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    table = write(lzma.compress(b"room,floor\n007,0\n413,4\nNA,1\n"), "rooms")
    for kind in ("jsonl", "line protocol", "xlsx"):
        path = write(PACKINGS["zip"](FORMATS[kind](FRAME)))
        assert len(read(path, ["floor", "room"], labels=table).rows) == 6
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())


def repeated_text():
    codes = pa.array(np.zeros(2000, np.int32))
    return pa.table(
        {
            "time": np.arange(2000) + 1.7e9,
            "room": pa.DictionaryArray.from_arrays(codes, ["x" * 5000]),
            "v": codes,
        }
    )


ZEROS = pa.table({"v": np.zeros(500_000)})
BOMBS = {
    **{
        name: lambda pack=pack: pack(b"0" * 3_000_000)
        for name, pack in PACKINGS.items()
        if name != "plain"
    },
    "members": lambda: zipped(
        {
            f"{n}.gz": gzip.compress(b"time,room,v\n" + b"2024-01-01,a,1\n" * 20_000)
            for n in range(5)
        }
    ),
    "xlsx": lambda: zipped({"xl/workbook.xml": b" " * 3_000_000}),
    "parquet": lambda: saved(lambda buffer: pq.write_table(ZEROS, buffer)),
    "parquet text": lambda: saved(lambda b: pq.write_table(repeated_text(), b, store_schema=False)),
    "arrow file": lambda: arrow(ZEROS, pa.ipc.new_file, "zstd"),
    "arrow stream": lambda: arrow(pa.table({"v": ["x" * 3_000_000]}), pa.ipc.new_stream, "zstd"),
    "arrow text": lambda: arrow(repeated_text(), pa.ipc.new_stream),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_unpacking_stops_at_the_limit(read, write, kind):
    content = BOMBS[kind]()
    assert len(content) < 100_000
    with at_most(1_000_000), pytest.raises(FileTooLarge, match="1,000,000 bytes"):
        read(write(content))
