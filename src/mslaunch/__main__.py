"""`python -m mslaunch` is the `mslaunch` command."""

from mslaunch.launcher.cli.main import main

main(prog_name="mslaunch")
