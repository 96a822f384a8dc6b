"""Deletes, relabels and renames, together with the tables and rules that they affect.

`amending` makes the one commit. In it, `queries` rewrites stored queries to the new names, and
`rules` and `tables` carry over their episodes, alerts, states and rows.
"""
