"""Delimited text, as people and spreadsheets save it. `formats.delimited` puts the parts together.

the first lines     `dialect` has `separators` choose how to cut them, `data_rows` say what the
                    data is like, and `headers` find the names; all go by `cell_types`
each chunk          `splitting` makes it regular CSV for `parsing`; the `row_filter` takes out
                    what is no row, and refuses `sections` and `split_numbers`
numbers             `number_reader` decides what the file's `number_formats` mean
"""
