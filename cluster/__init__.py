"""Runs a cube's work: jobs on Dask, and the schedules and rules that keep the cube current.

Every call goes through the `engine`, which logs it in the `history` and gives it a `runner`. That
runs a plan's tasks in place or on `workers`, under a `watchdog`. Results become `frames`.

After new readings, `refresh` updates each table, runs the `schedules` and `rules`, and ends with
housekeeping. A service does the same in the `background`, as the `work_queue` finds things due.
`editing` carries tables and rules through a rename, and `advice` suggests cuboids from the history.
"""
