"""Gives each row of a source its time in UTC.

`columns` finds the columns that hold it, and `parts` tells what each adds. `clocks` then reads
them, piece by piece, in two steps:

    as written  `stamps` from typed cells, `numbered` from numbers, and `dates` from text, with
                `date_order` settling whether the day or the month comes first
    in UTC      `local_times`, in the zone that `hints` in the header or `qualifiers` in other
                columns give; `repeats` settles the hour that clocks show twice

For data with no clock, `ticks` counts the rows instead.
"""
