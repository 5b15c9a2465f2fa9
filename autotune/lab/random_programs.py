"""Draws programs that send values along the entries of a matrix, and combine what arrives."""

from __future__ import annotations

from collections.abc import Mapping
from random import Random
from typing import Any

from autotune.language.kernel import Kernel

_DTYPES = {"f64": 8, "f32": 8, "c128": 1, "c64": 1, "i32": 2, "i64": 1, "bool": 1}
_NARROW_TYPES = {"f64": "f32", "f32": "f16", "c128": "c64", "i32": "i8", "i64": "i32"}
_FORMATS = {"csr": 9, "csc": 4, "dcsr": 2, "coo": 2}
_WIDTHS = (3, 4, 5, 7, 8, 12, 16, 19, 24, 32, 32, 33, 48, 64)
_MIXED_WIDTHS = (4, 6, 8, 13, 16)
# By kind of type, where they are defined.
_FUNCTIONS = {
    "f": ("relu", "relu", "tanh", "sigmoid", "abs", "exp"),
    "c": ("conj", "real"),
    "i": ("relu", "abs"),
}


class Drawing:
    """`A[i,k]` takes the matrix, and `j` runs over the features that are sent."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._dtype = self._weighted(_DTYPES)
        self._kind = self._dtype[0]
        self._target, self._source = ("i", "k") if self._chance(0.75) else ("k", "i")
        self._sizes = {"j": random.choice(_WIDTHS)}
        self._statements: list[str] = []
        self._layouts: dict[str, tuple[str, str]] = {}

    def kernel(self, name: str) -> Kernel:
        gathered = self._searched() if self._kind == "b" else self._gathered()
        outputs = self._finish(gathered)
        narrow = _NARROW_TYPES.get(self._dtype) if self._chance(0.15) else None
        views: dict[str, Any] = {
            t: [view] for t in ("X", "W") if t in self._layouts and (view := self._view(t))
        }
        return Kernel(
            "; ".join(self._statements),
            {"A": self._weighted(_FORMATS)},
            self._sizes,
            dtype=self._dtype,
            types={"X": narrow} if narrow else None,
            views=views,
            outputs=outputs,
            matrix="A",
            name=name,
        )

    def _searched(self) -> str:
        reached = f"any[{self._source}](A[i,k] and {self._dense('X', self._source, 'j')})"
        return f"{reached} if not {self._dense('V', self._target, 'j')}" if self._chance(0.6) else reached

    def _gathered(self) -> str:
        """What arrives at the target, for each feature."""
        sent, source = self._dense("X", self._source, "j"), self._source
        if self._chance(0.2):
            sent = self._applied(sent)
        bound = self._random.choice(["k < i", "k != i", "k >= i"]) if self._chance(0.2) else None
        if self._kind != "c" and self._chance(0.35):
            message = self._random.choice([sent, f"A[i,k] + {sent}", f"A[i,k] * {sent}"])
            condition = f"A[i,k] and {bound}" if bound else "A[i,k]"
            # Where nothing arrives the identity is infinite, which later arithmetic could not use.
            reducer, clamp = self._random.choice([("max", "max({}, -4)"), ("min", "min({}, 4)")])
            return clamp.format(f"{reducer}[{source}]({message} if {condition})")
        return f"sum[{source}]({self._weight()} * {sent}{f' if {bound}' if bound else ''})"

    def _weight(self) -> str:
        """Of an entry. It is absent where the matrix is."""
        target = self._target
        form = self._weighted({"plain": 5, "function": 1.5, "score": 2, "softmax": 2 * (self._kind == "f")})
        if form == "plain":
            return "A[i,k]"
        if form == "function":
            return self._random.choice(
                ["A[i,k] ** 2", "conj(A[i,k])" if self._kind == "c" else "abs(A[i,k])"]
            )
        if self._chance(0.5):
            self._sizes["m"] = self._random.choice(_MIXED_WIDTHS)
            score = f"sum[m]({self._dense('Q', 'i', 'm')} * {self._dense('K', 'k', 'm')})"
        else:
            score = self._applied("u[i] + v[k]")
        self._statements.append(f"S[i,k] = {score} if A[i,k]")
        if form == "score":
            return "S[i,k]"
        self._statements += [
            f"top[{target}] = max[{self._source}](S[i,k] if A[i,k])",
            f"E[i,k] = exp(S[i,k] - top[{target}]) if A[i,k]",
            f"total[{target}] = E[i,k]",
        ]
        return f"E[i,k] / total[{target}]"

    def _finish(self, gathered: str) -> list[str]:
        """Adds the last statements, and gives the outputs."""
        target = self._target
        result = self._dense("Z", target, "j")
        forms = {"plain": 3, "activated": 3, "residual": 1, "added": 1, "mixed": 2, "dotted": 1}
        form = "plain" if self._kind == "b" else self._weighted(forms)
        if form == "mixed":
            self._sizes["l"] = self._random.choice(_MIXED_WIDTHS)
            mixed = self._applied(f"sum[j]({result} * {self._dense('W', 'j', 'l')})")
            self._statements += [f"{result} = {gathered}", f"{self._dense('Y', target, 'l')} = {mixed}"]
            return ["Y"]
        if form == "activated":
            gathered = self._applied(f"{gathered} + b[j]")
        elif form == "residual":
            gathered = f"{self._dense('B', target, 'j')} - {gathered}"
        self._statements.append(f"{result} {'+=' if form == 'added' else '='} {gathered}")
        if form == "dotted":
            self._statements.append(f"d[] = {result} * {self._dense('P', target, 'j')}")
            return ["Z", "d"]
        return ["Z"]

    def _dense(self, tensor: str, long: str, short: str) -> str:
        self._layouts[tensor] = (long, short) if self._chance(0.7) else (short, long)
        return f"{tensor}[{','.join(self._layouts[tensor])}]"

    def _view(self, tensor: str) -> dict[str, list[list[int]]] | None:
        """A slice must state every size, so a tensor with one of the matrix's loops is padded instead."""
        loops = self._layouts[tensor]
        if all(loop in self._sizes for loop in loops):
            parts = [[self._random.randint(0, 2), self._sizes[v], self._random.randint(1, 2)] for v in loops]
            return {"slice": parts} if self._chance(0.4) else None
        return {"pad": [[1, 1] if loop == "j" else [0, 0] for loop in loops]} if self._chance(0.1) else None

    def _applied(self, argument: str) -> str:
        # An exponential of a sum would overflow.
        choices = [name for name in _FUNCTIONS[self._kind] if name != "exp" or " " not in argument]
        return f"{self._random.choice(choices)}({argument})"

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _weighted(self, weights: Mapping[str, float]) -> str:
        return self._random.choices(list(weights), list(weights.values()))[0]
