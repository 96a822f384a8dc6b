"""The exports of InfluxDB and Prometheus: series that carry tags, rather than a table.

    prometheus      a query's answer in JSON
    influx_*        InfluxDB's CSV, JSON and printed text, each brought to `influx_tables`
    line_*          line protocol: `line_scanner` cuts it, `line_protocol` gives it meaning

All end in `readings`, which `batches` hands to the store, or for an event log in `points`.
"""
