"""Readings that arrive continuously, from agents or a watched `folder`.

A request is decoded into `samples` by `remote_write`, `otlp` or `lines`. The `intake` queues them,
`admission` appends them to the cube with the help of `sources`, and `replies` answers the sender.
A `backfill` fetches a Prometheus's history by `remote_read`, and sends it the same way.
"""
