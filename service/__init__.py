"""The command line, the HTTP service with its live input and dashboard, the report and the demo."""
