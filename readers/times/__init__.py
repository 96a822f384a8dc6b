"""Gives each row of a source its time in UTC.

`columns` finds the columns that hold it. `clocks` then reads them, piece by piece, in two steps:

    as written  `timestamps` from typed cells, `numeric` from numbers, and `dates` from text, with
                `date_order` deciding whether the day or the month comes first
    in UTC      `local_times`, in the one of the `zones` that the header or another column names
"""
