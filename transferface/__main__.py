"""`python -m transferface`."""

from transferface.cli import main

main(prog_name="transferface")
