"""`python -m dmas`."""

from dmas.cli import main

main()
