"""Rules, a cell at a time."""

from itertools import product


def alerts(truth, hold=1, clear=1):
    """The first and last true cell of each alert, from a list of booleans."""
    found, is_open, true_for, false_for = [], False, 0, 0
    for cell, is_true in enumerate(truth):
        true_for, false_for = (true_for + 1, 0) if is_true else (0, false_for + 1)
        if false_for >= clear:
            is_open = False
        if is_true and is_open:
            found[-1] = (found[-1][0], cell)
        elif true_for >= hold:
            found.append((cell - true_for + 1, cell))
            is_open = True
    return found


def together(truths, within):
    """For each cell: every one of them was true in it, or at most `within` cells before."""
    return [
        all(any(truth[max(0, cell - within) : cell + 1]) for truth in truths)
        for cell in range(len(truths[0]))
    ]


def in_sequence(truths, within, without=None):
    """For each cell: it completes alerts that begin in order, and `without` was false all along."""
    result = [False] * len(truths[0])
    for starts in product(*([first for first, _ in alerts(truth)] for truth in truths)):
        is_ordered = list(starts) == sorted(set(starts)) and starts[-1] - starts[0] <= within
        stop = starts[0] + within + 1
        if is_ordered and (
            not without or (stop <= len(without) and not any(without[starts[0] : stop]))
        ):
            result[starts[-1]] = True
    return result
