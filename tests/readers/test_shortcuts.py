"""The quick and the frugal ways of reading give what the plain way does."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcube.cube.errors import StreamCubeError
from streamcube.readers import groups, source
from streamcube.readers.formats import parquet


@pytest.mark.parametrize("kind", ["str", "category", object])
@pytest.mark.parametrize("seed", range(14))
def test_rows_keep_their_labels(read, monkeypatch, kind, seed):
    monkeypatch.setattr(groups, "_FEWEST_ROWS_TO_CONDENSE", 16)
    monkeypatch.setattr(source, "PIECE_CELLS", 500)
    rng = np.random.default_rng(seed)
    choices = {"floor": ["1", "2", "", None], "room": list("abcde"), "measure": ["t", "u", "v"]}
    cycle = pd.DataFrame({name: rng.choice(own, 7) for name, own in choices.items()})
    frame = pd.concat([cycle] * 50, ignore_index=True)
    for name in rng.choice(list(choices), seed % 4):
        frame.loc[rng.integers(len(frame)), name] = "odd"
    frame = frame.sample(frac=1, random_state=seed) if seed > 8 else frame
    frame = frame.sort_values(["room", "floor", "measure"]) if seed > 10 else frame
    frame = frame.reset_index(drop=True).assign(value=np.arange(len(frame)))
    labelled = frame[frame["floor"].fillna("") != ""]
    expected = [(r.value, r.measure, f"{r.floor}/{r.room}") for r in labelled.itertuples()]
    frame = frame.astype(dict.fromkeys(choices, kind)).assign(time=pd.Timestamp("2024"))
    found = read(frame, ["floor", "room"])
    assert sorted((value, measure, name) for measure, name, _, value in found.rows) == expected


def test_pieces_with_the_same_series_share_their_labels(read, monkeypatch):
    monkeypatch.setattr(source, "PIECE_CELLS", 12)
    frame = pd.DataFrame({"time": pd.Timestamp("2024"), "room": list("abc") * 4, "t": 1.0})
    first, *others = read(frame).batches
    assert len(others) == 2
    assert all(batch.labels is first.labels for batch in others)


def test_parquet_read_in_bands_of_columns(read, tmp_path, monkeypatch, any_pieces):
    rows = 40
    columns = {
        "a.b": np.arange(rows) / 2,
        "place": [{"x": 1, "y": [2, 3]}] * rows,
        "room": [f"r{row % 7}" for row in range(rows)],
        "time": pd.date_range("2024", periods=rows, freq="min", tz="Europe/Berlin"),
        "on": [True, None, False, True] * (rows // 4),
    }
    pq.write_table(pa.table(columns), tmp_path / "data", row_group_size=25)
    whole = read(tmp_path / "data")
    monkeypatch.setattr(parquet, "_BAND_BYTES", 1)
    assert len(parquet._bands(pq.ParquetFile(tmp_path / "data"), 0)) == len(columns)
    banded = read(tmp_path / "data")
    assert len(whole.rows) == 70
    assert (banded.rows, banded.notes) == (whole.rows, whole.notes)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no room"))
    assert read(tmp_path / "data").rows == whole.rows


def test_damage_in_a_band_is_not_blamed_on_the_temporary_folder(read, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "PIECE_CELLS", 200)
    monkeypatch.setattr(parquet, "_BAND_BYTES", 1)
    path = tmp_path / "data"
    frame = pd.DataFrame({"time": pd.date_range("2024", periods=999), "t": np.arange(999) + 0.5})
    pages = {"data_page_size": 100, "write_batch_size": 50, "write_page_checksum": True}
    frame.to_parquet(path, compression=None, use_dictionary=False, **pages)
    path.write_bytes(path.read_bytes().replace(np.float64(920.5).tobytes(), bytes(8)))
    with pytest.raises(StreamCubeError, match="as Parquet; is it complete"):
        read(path, labels={"room": "a"})
