"""What the formats of InfluxDB and Prometheus share: they hold series with tags, not a table.

line_scanner, line_protocol     cut line protocol and give it meaning, also for live input
answers                         the JSON that queries return
influx_tables                   sorts the columns of InfluxDB's tables into tags and fields
sources                         gathers what any of them read
"""
