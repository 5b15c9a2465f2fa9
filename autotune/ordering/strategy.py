"""The strategy interface, and the loading of strategies: bundled ones and users' plug-ins alike."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from autotune import folders
from autotune.errors import Error, KernelError, located, suggestion
from autotune.frozen import frozen, replace
from autotune.language.extents import infer_problem
from autotune.language.kernel import Kernel
from autotune.ordering.admissible import Candidate, candidate_for, candidate_if_possible, joined
from autotune.ordering.spelling import statement_orders

if TYPE_CHECKING:
    from autotune.codegen.cpu import Cpu
    from autotune.storage.statistics import Statistics

CONFINED = (
    "default",
    "dense-outer",
    "sparse-outer",
    "sequential-first",
    "parallel-first",
    "memory-aware",
    "adaptive-rules",
)
LEARNED = ("adaptive-static", "adaptive")
BUNDLED = CONFINED + LEARNED


@frozen
class Choice:
    """What a strategy is asked: the candidates, and what is known of the data and the machine."""

    kernel: Kernel
    candidates: Sequence[Candidate] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Of the inputs. This and `statistics` are empty where there is no data."""
    statistics: Mapping[str, Statistics] = field(default_factory=dict)
    cpu: Cpu | None = None
    """None means this machine's."""
    backend: str = "llvm"
    calls: int = 1
    """How many calls share the cost of converting an input."""

    def statements(self) -> Iterator[Choice]:
        """The choice for each statement, among the orders that it has in the candidates."""
        kernel = self.kernel
        shapes = infer_problem(kernel, self.shapes, fallback=1).shapes if self.shapes else {}
        orders = [statement_orders(kernel, candidate.order) for candidate in self.candidates]
        for number, statement in enumerate(kernel.statements):
            own = dict.fromkeys(order[number] for order in orders)
            yield replace(
                self,
                kernel=statement,
                candidates=[candidate_for(statement, order) for order in own],
                shapes={tensor: shapes[tensor] for tensor in statement.inputs if shapes},
                statistics={t: value for t, value in self.statistics.items() if t in statement.inputs},
            )


@frozen
class Strategy:
    name: str
    function: Callable[[Choice], Candidate | Sequence[str] | None]
    path: Path | None = None

    def pick(self, choice: Choice) -> Candidate | None:
        """It is asked about one statement at a time, unless it `sees_programs`. A pinned order stands."""
        kernel = choice.kernel
        if kernel.pinned:
            return candidate_if_possible(kernel, kernel.pinned)
        if kernel.is_program and not getattr(self.function, "sees_programs", False):
            return joined(kernel, map(self.pick, choice.statements()))
        with located(f"The strategy {self.name}"), _blamed_on(self.path):
            picked = self.function(choice)
            return None if picked is None else candidate_for(kernel, picked)


def load_strategy(source: str | os.PathLike[str]) -> Strategy:
    """A bundled strategy's name, a `.py` plug-in, or a learned `.json`."""
    if not isinstance(source, str | os.PathLike):
        raise KernelError(f"A strategy is a name or a path, not {source!r}.")
    name, path = os.fspath(source).lower().replace("_", "-"), Path(source)
    if name in LEARNED:
        return Strategy(name, bundled_module("adaptive").from_name(name))
    if name in BUNDLED:
        module = bundled_module(name)
        return Strategy(name, module.strategy)
    if path.suffix.lower() not in (".py", ".json"):
        raise KernelError(
            f'Unknown strategy "{source}". {suggestion(name, BUNDLED)} A .py or .json file also serves.'
        )
    if not path.is_file():
        raise KernelError(f"{path}: There is no such strategy file.")
    # A user's file must never pass for the bundled strategy of the same name.
    name = path.name if path.stem in BUNDLED else path.stem
    if path.suffix.lower() == ".json":
        return Strategy(name, bundled_module("adaptive").from_file(path))
    with located(path), _blamed_on(path):
        function = getattr(_execute(path), "strategy", None)
        if not callable(function):
            raise KernelError("The file must define a function named strategy.")
    return Strategy(name, function, path)


@cache
def bundled_module(name: str) -> ModuleType:
    return _execute(folders.bundled("strategies") / f"{name.replace('-', '_')}.py")


def _execute(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"autotune_strategy_{path.stem}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # Dataclasses look their module up here.
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


@contextmanager
def _blamed_on(plug_in: Path | None) -> Iterator[None]:
    """A fault in a plug-in is the user's to mend, so it gets a message with its line, not a traceback."""
    if plug_in is None:
        yield
        return
    try:
        # Standard output is for results, which a plug-in's prints would spoil.
        with redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).resolve() == plug_in.resolve()]
        place = f" at line {lines[-1]}" if lines else ""
        raise KernelError(f"It raised {type(error).__name__}{place}: {error}") from error
