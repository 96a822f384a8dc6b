"""The cuts that all plans share."""

import pytest

from streamcube.cube import tasks


@pytest.mark.parametrize(
    ("count", "parts", "lengths"), [(7, 3, [3, 2, 2]), (2, 5, [1, 1]), (4, 0, [4]), (0, 3, [0])]
)
def test_a_split_is_even_and_loses_nothing(count, parts, lengths):
    starts = range(5, 5 + 3 * count, 3)
    found = tasks.split(starts, parts)
    assert list(map(len, found)) == lengths
    assert [start for part in found for start in part] == list(starts)


def test_batches_hold_at_least_one_item():
    assert list(tasks.batches([1, 2, 3], 2)) == [[1, 2], [3]]
    assert list(tasks.batches([1, 2], 0)) == [[1], [2]]
    assert list(tasks.batches([], 2)) == []


def test_aligned_cuts_do_not_move_with_the_start():
    assert tasks.aligned(range(-3, 9), 4) == [range(-3, 0), range(4), range(4, 8), range(8, 9)]


def test_a_group_closes_once_it_is_full():
    assert list(tasks.grouped([2, 2, 9, 1], int, 3)) == [[2, 2], [9], [1]]


def test_an_interval_is_cut_only_where_files_begin():
    files = [(start, 10) for start in range(0, 60, 10)]
    assert tasks.cut_at_files(5, 45, files, 20) == [(5, 20), (20, 40), (40, 45)]


def test_short_work_is_one_task_and_longer_work_an_even_number():
    assert [tasks.task_count(seconds) for seconds in (0.01, 0.5, 2.5, 1e9)] == [1, 2, 4, 1024]
