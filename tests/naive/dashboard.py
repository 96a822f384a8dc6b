"""The heat map and the answer to a box, in plain pandas."""

import pandas as pd


def cells(readings, measure, labels, window, agg="mean"):
    """Times by regions, from a frame with `time`, the labels and a column per measure."""
    known = readings.dropna(subset=[measure])
    names = known[labels[0]].astype(str)
    for label in labels[1:]:
        names = names + "/" + known[label].astype(str)
    return known.groupby([known["time"].dt.floor(window), names])[measure].agg(agg).unstack()


def correlates(table, boxed, start, end, others=None):
    """Each other column's r with the mean of the boxed ones, from the highest to the lowest."""
    inside = table[(table.index >= start) & (table.index < end)]
    line = inside[boxed].mean(axis=1)
    others = inside.drop(columns=boxed) if others is None else others.reindex(inside.index)
    least = max(4, -(-line.count() // 2))
    found = {
        name: column.corr(line, min_periods=least)
        for name, column in others.items()
        if column[line.notna()].nunique() > 1
    }
    return pd.Series(found).dropna().sort_values(ascending=False)
