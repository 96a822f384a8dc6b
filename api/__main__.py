"""`python -m streamcube` is the command line."""

from streamcube.service.cli import main

main()
