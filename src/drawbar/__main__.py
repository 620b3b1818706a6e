"""`python -m drawbar`."""

from drawbar.cli.app import main

main()
