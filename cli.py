"""Launches the command line from a checkout."""

from autotune.commands import main

if __name__ == "__main__":
    main()
