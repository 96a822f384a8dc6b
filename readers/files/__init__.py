"""From a path to the reader of its format.

`paths` expands folders and patterns. `opening` takes each file through `detection` and, if it is
packed, through `unpacking` into a `scratch` file. The format's reader then gets it with a
`request`, and uses `parts` if it holds several tables. `allowance` bounds an upload's size.
"""
