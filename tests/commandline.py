"""Runs the command line, in this process or as a program."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from autotune.commands import main

PROGRAM = [sys.executable, str(Path(__file__).parents[1] / "cli.py")]


def autotune(*words, status=0):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def lines(*words, status=0):
    return [json.loads(line) for line in autotune(*words, "--json", status=status).stdout.splitlines()]


def started(*words, **options):
    return subprocess.Popen(
        [*PROGRAM, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
