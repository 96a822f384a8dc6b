"""Where a cube's calls are carried out: in this process, or in a service.

`protocol` says what a backend offers. `local` works on a folder. `http` sends each call to a
service, with data to ingest as `uploads`, and all else as `encoding` says. The service answers it
with a local backend of its own.
"""
