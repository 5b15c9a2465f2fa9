"""An option has an effect or draws a warning, its help says what it does, and printed names come back."""

import shutil

import click
import pytest
from commandline import autotune, lines

from autotune import folders
from autotune.commands import main
from autotune.planning.adaptive import Adaptive

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        ("run spmv --per-host 2", "--per-host"),
        ("run spmv --sample 2", "--sample"),
        ("run spmv --vl 0", "--vl"),
        ("run spmv --budget 0.05 --max-orders 3", "--max-orders"),
        ("orders spmv --mlir .", "--mlir"),
        ("orders generated:1 --operation 2", "--operation"),
        ("show spmv --llvm --asm", "--llvm"),
        ("show spmv --emit loops --llvm", "--emit"),
        ("export spmv -o a.ll --order i,k --backend mlir", "--backend"),
        ("export spmv -o a.ll --strategy default --backend mlir", "--backend"),
        ("export spmv -o a.ll --strategy adaptive --backend mlir --mlir .", "--mlir"),
    ],
)
def test_an_option_without_effect_draws_a_warning(command, idle):
    warnings = [line for line in autotune(*command.split()).stderr.splitlines() if "no effect" in line]
    assert len(warnings) == 1 and warnings[0].startswith(f"Warning: {idle} has no effect, since ")


@pytest.mark.parametrize("command", ["run spmv graph --sample 1", "show spmv --emit llvm --llvm"])
def test_an_option_with_an_effect_draws_none(command):
    assert "no effect" not in autotune(*command.split()).stderr


@pytest.mark.parametrize("backend", ["llvm", "mlir"])
def test_export_asks_the_strategy_about_the_back_end(backend, monkeypatch):
    asked, pick = [], Adaptive.__call__
    monkeypatch.setattr(Adaptive, "__call__", lambda self, choice: asked.append(choice) or pick(self, choice))
    autotune("export", "spmm", "-o", "a.mlir", "--strategy", "adaptive", "--backend", backend)
    assert {choice.backend for choice in asked} == {backend}


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_every_option_has_help(name):
    parameters = main.get_command(click.Context(main), name).params
    assert [p.name for p in parameters if isinstance(p, click.Option) and not p.help] == []


@pytest.mark.parametrize("source", ["generated:463-463", "mine.toml", "y[i] = A[i,k] * x[k]"])
def test_a_printed_name_is_accepted_back(source):
    shutil.copy(folders.bundled("kernels") / "spmm-ct.toml", "mine.toml")
    (first,) = lines("orders", source)
    assert lines("orders", first["kernel"]) == [first]
    assert autotune("show", first["kernel"]).stdout == autotune("show", source).stdout


@pytest.mark.parametrize("verb", [["show"], ["export", "-o", "a.ll"]])
def test_a_knob_that_changes_nothing_draws_a_warning_and_is_left_out(verb):
    done = autotune(*verb, "spmm", "--order", "i,k,j", "--knob", "panel=64", "--knob", "tile=j:8")
    assert done.stderr.count("no effect") == 1 and "The knob panel=64 has no effect" in done.stderr
    assert "tile=j:8" in done.stdout and "panel" not in done.stdout


def test_a_case_notes_a_knob_that_changes_no_order():
    for kernel, idle in (("spmv", True), ("conv1d", False)):
        (line,) = lines("run", kernel, "--filter-loops")
        assert ("the knob filter_loops has no effect on any order" in line["notes"]) == idle
