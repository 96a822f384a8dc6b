"""Where a cube's calls are carried out: in this process, or in a service.

`protocol` says what a backend offers. `local` works on a folder. `http` sends each call over a
`connection`, with its arguments as JSON (`values`), data to ingest as `uploads`, and rows coming
back as Arrow (`tables`). The service answers it with a local backend of its own.
"""
