"""The HTTP service, which `running` starts and `app` puts together.

A request is counted (`monitoring`), passes the `guard`, and waits for a thread in its lane
(`lanes`). Its route reads the body (`requests`, `bodies`), calls the cube's local backend, and
gives `answers` or `refusals`. `operation_routes` makes most routes from the cube's operations.
"""
