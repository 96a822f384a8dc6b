"""From a path to the tables in it.

`paths` expands folders and patterns. `opening` unpacks each `file` if it is one of the `archives`,
and hands it to the `format` that recognises it. Formats share `parts` for choosing among several
tables, `limits` for the size of uploads, and `isolation` for libraries that may crash.
"""
