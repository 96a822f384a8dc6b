"""The command line, the HTTP service with its live input and dashboard, the report and the demo.

The files here are shared by those folders: the writing of results (`formats`, `workbooks`,
`files`), and what the report and the dashboard choose alike (`regions`, `resolution`, `searches`).
"""
