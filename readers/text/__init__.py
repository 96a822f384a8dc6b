"""Delimited text, as people and spreadsheets save it. `delimited` is the way in.

the first lines     `dialect` has `separators` choose how to cut them, `body` say what the
                    data is like, and `headers` find the names; all judge cells by their `types`
each chunk          `decoding`, `splitting` and `wrappings` make it regular CSV for `parsing`;
                    the `row_filter` takes out what is no row
numbers             `number_reader` settles what the file's `spellings` and `units` mean
"""
