"""Opens the pickles of version 2, which release 0.1 wrote. They name its inner classes, and hold attributes.

`pickle.loads` can only be reached through the imports that it makes. So an import hook gives each module in
the table its old names, and makes up a module that is gone.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _made(kind: str, /, **data: Any) -> Any:
    """The object that this data stands for in version 3."""
    from autotune.pickles import load

    return load(3, kind, data)


def _kernel(old: dict[str, Any]) -> Any:
    same = (
        "expr",
        "dtype",
        "types",
        "outputs",
        "sizes",
        "name",
        "description",
        "pinned",
        "dynamic",
        "origin",
    )
    formats = {tensor: _format(vars(format)) for tensor, format in old["formats"].items()}
    return _made(
        "kernel",
        **{name: old[name] for name in same},
        loops=old["variables"],
        formats=formats | dict.fromkeys(old["stated_dense"], "dense"),
        views={tensor: [_view(vars(view)) for view in views] for tensor, views in old["views"].items()},
        matrix=old["matrix"] or "",
    )


def _format(old: dict[str, Any]) -> str:
    levels = [vars(level) for level in old["levels"]]
    dimensions = ", ".join(f"d{d}" for d in sorted({level["dimension"] for level in levels}))
    widths = {"posWidth": old["position_width"], "crdWidth": old["coordinate_width"]}
    settings = "".join(f", {name} = {width}" for name, width in widths.items() if width)
    return f"({dimensions}) -> ({', '.join(map(_level, levels))}){settings}"


def _level(old: dict[str, Any]) -> str:
    block = f" {'mod' if old['within_block'] else 'floordiv'} {old['block']}" if old["block"] else ""
    kind = f"structured[{old['group']}, {old['block']}]" if old["kind"] == "structured" else old["kind"]
    stated = {"nonunique": not old["unique"], "nonordered": not old["ordered"], "soa": old["soa"]}
    properties = ", ".join(name for name, holds in stated.items() if holds)
    return f"d{old['dimension']}{block} : {kind}" + (f"({properties})" if properties else "")


def _view(old: dict[str, Any]) -> dict[str, Any]:
    if "windows" in old:
        return {"slice": [list(window) for window in old["windows"]]}
    if "margins" in old:
        return {"pad": [list(margin) for margin in old["margins"]]}
    return {"reshape": {"from": list(old["source"]), "to": list(old["target"])}}


def _code(version: int, problem: tuple[Any, ...], schedule: tuple[Any, ...]) -> Any:
    names = "kernel", "extents", "shapes", "dynamic", "order", "convert", "knobs"
    data = dict(zip(names, (*problem, *schedule)))
    # That format has another layout now, which the other knobs do not suit.
    knobs = {name: value for name, value in data["knobs"].items() if not str(value).startswith("columns(")}
    return _made("code", **data | {"knobs": knobs})


def _compiled_kernel(codes: tuple[Any, Any]) -> Any:
    return _made("compiled kernel", for_binding=codes[0], for_calling=codes[1])


def _held_operand(arrays: Any, dtype: Any, takes_data: bool) -> Any:
    return _made("held operand", **vars(arrays), takes_data=takes_data)


def _bound_call(code: Any, bound: dict[str, Any], out: Any) -> Any:
    return _made("bound call", code=code, bound=bound, out=out)


def _shared_matrix(held: Any, dtype: Any, threads: int) -> Any:
    return _made("shared matrix", held=held, dtype=dtype, threads=threads)


def _operator(old: dict[str, Any]) -> Any:
    return _made("operator", **{name: old[f"_{name}"] for name in ("matrix", "transposed", "conjugated")})


def _torch_function(old: dict[str, Any]) -> Any:
    import json

    was_given_a_kernel = json.loads(old["_described"])[2]
    return _made("torch function", kernel=old["kernel"] if was_given_a_kernel else old["kernel"].expr)


class _Part:
    """For a class whose objects only lie inside others. Only `vars` is ever asked of them."""


def _parts(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), _Part)


def _called(make: Callable[..., Any]) -> type:
    """For a class or a function that the pickle calls with arguments."""
    return type("Called", (), {"__new__": lambda cls, *arguments: make(*arguments)})


def _filled(make: Callable[[Any], Any]) -> type:
    """For a class whose object the pickle creates empty, and then fills. It turns into the new object."""

    def become(empty: Any, state: Any) -> None:
        made = make(state)
        empty.__class__, empty.__dict__ = type(made), vars(made)

    return type("Filled", (), {"__setstate__": become})


_OLD_NAMES: dict[str, dict[str, type]] = {
    "autotune.compiler.code": {"load": _called(_code)},
    "autotune.dropin.linear_operator": {"Operator": _filled(_operator), "_Matrix": _called(_shared_matrix)},
    "autotune.language.expression": _parts("Access Call Guard LoopIndex Number Product Reduction Stored Sum"),
    "autotune.language.formats": _parts("Format Level"),
    "autotune.language.index": _parts("Division Index"),
    "autotune.language.kernel": {"Kernel": _filled(_kernel)},
    "autotune.language.statement": _parts("Assignment"),
    "autotune.language.views": _parts("Pad Reshape Slice"),
    "autotune.storage.foreign": _parts("SparseArrays"),
    "autotune.storage.held": {"Held": _called(_held_operand)},
    "autotune.torch.functions": {"Function": _filled(_torch_function)},
    "autotune.tuning": {},
    "autotune.tuning.calls": {"_loaded": _called(_bound_call)},
    "autotune.tuning.compiled": {"CompiledKernel": _filled(_compiled_kernel)},
}


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _OLD_NAMES:
            return None
        found = (
            finder.find_spec(name, path, target) for finder in sys.meta_path if type(finder) is not _Finder
        )
        spec = next(filter(None, found), None) or ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._real and module.__spec__:
            module.__spec__.loader = module.__loader__ = self._real
            self._real.exec_module(module)
        for name, stand_in in _OLD_NAMES[module.__name__].items():
            # Where a class still has the old name, the pickle gets that class. So one that it calls must
            # keep its arguments, and any other must keep its attributes in a `__dict__`, or be renamed.
            present = vars(module).setdefault(name, stand_in)
            if become := vars(stand_in).get("__setstate__"):
                present.__setstate__ = become


def install() -> None:
    """Call it before any module of the table is imported."""
    sys.meta_path.insert(0, _Finder())
