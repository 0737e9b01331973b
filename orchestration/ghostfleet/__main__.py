"""Entry point of `python -m ghostfleet`, for when the `ghostfleet` script is not on PATH."""

from ghostfleet.cli import main

main(prog_name="ghostfleet")
