"""Random programs with index arrays and ranks, among all else that the language has."""

import re
from dataclasses import replace

import numpy as np
from drawing_programs import Drawing

import autotune
from autotune.storage.operands import Operands


class IndexedDrawing(Drawing):
    def __init__(self, random, large):
        super().__init__(random, large)
        self.arrays = {}
        """By name: its loops, and the loop whose extent its values stay below."""
        self.scattering = set()

    def program(self):
        program = super().program()
        if program and not re.search(r"\[[^\]]*\[|arg|top", program.kernel.expr):
            return None
        try:
            # A scatter's dimension may take its extent from a shorter one.
            program and Operands(program.problem, program.operands)
        except autotune.DataError:
            return None
        if program and program.resized:
            try:
                Operands(program.problem.with_dynamic(True), program.resized)
            except autotune.Error:
                return replace(program, resized={})
            return replace(program, changed=True)
        return program

    def other_sizes(self):
        return {
            name: self.extents[self.arrays[name][1]] for name in sorted(self.scattering) if self.chance(0.5)
        }

    def lookup(self, loop, exact):
        """An element of an index array, for a dimension of this loop's extent. It may stay far below that."""
        extent = self.extents[loop]
        reaches = {name: self.extents[own] for name, (_, own) in self.arrays.items()}
        fitting = [
            name for name, reach in reaches.items() if reach == extent or (reach < extent and not exact)
        ]
        if fitting and (self.chance(0.7) or len(self.arrays) > 2):
            name = self.pick(fitting)
        else:
            name = f"p{len(self.arrays)}"
            rank = 1 if self.large else self.weighted({0: 0.2, 1: 8, 2: 2})
            self.arrays[name] = [self.pick(list(self.extents)) for _ in range(rank)], loop
            if self.chance(0.3):
                self.types[name] = self.pick(["i32", "u32", "u64", *["u8", "i16"] * (not self.large)])
        loops = [next(iter(self.renamed(({own: 1}, 0))[0])) for own in self.arrays[name][0]]
        self.used.update(loops)
        return name, f"{name}[{','.join(loops)}]", set(loops)

    def subscript(self, subscript):
        terms, constant = subscript
        if list(terms.values()) != [1] or constant or self.chance(0.65):
            return super().subscript(subscript)
        return self.lookup(next(iter(terms)), exact=False)[1:]

    def assigned(self, output, text, loops):
        subscripts, scattered = list(output), set()
        for place, loop in enumerate(output):
            if self.chance(0.3):
                name, subscripts[place], own = self.lookup(loop, exact=True)
                self.scattering.add(name)
                scattered |= own
        if (scattered := sorted(scattered - set(subscripts))) and self.chance(0.4):
            ordered = ["max", "max", "min", "argmax"] * (self.kind != "complex")
            text = f"{self.pick(['sum', 'prod', 'any', *ordered])}[{','.join(scattered)}]({text})"
            text = (
                f"{text} {self.pick('+*')} {self.pick(['1', '2'][: 1 + (self.kind != 'bool')])}"
                if self.chance(0.2)
                else text
            )
        return subscripts, text

    def value(self, leaves):
        if self.arrays and self.chance(0.04):
            return self.lookup(self.pick(list(self.arrays.values()))[1], exact=True)[1:]
        if self.kind == "complex" or self.large or self.chance(0.9):
            return super().value(leaves)
        text, loops = super().value(leaves)
        if self.chance(0.4):
            text, loops = self.written("{} if {}", (text, loops), self.condition(1))
        self.used.add(loop := self.pick(sorted(loops or self.extents)))
        return f"{self.pick(['argmax', 'argmin'])}[{loop}]({text})", loops - {loop}

    def condition(self, leaves):
        if self.kind == "complex" or self.large or self.chance(0.75):
            return super().condition(leaves)
        text, loops = super().value(leaves)
        self.used.add(loop := self.pick(sorted(loops or self.extents)))
        return f"top[{loop}]({text}, {self.pick([1, 2, 2, 3, 6])})", loops | {loop}

    def operand(self, kernel, name, extents):
        if name not in self.arrays:
            return super().operand(kernel, name, extents)
        loops, own = self.arrays[name]
        indices = self.random.integers(max(1, extents[own]), size=[extents[loop] for loop in loops])
        if indices.size and self.chance(0.7):
            indices.flat[self.random.integers(indices.size)] = max(0, extents[own] - 1)
        return np.asarray(np.sort(indices) if indices.ndim and self.chance(0.2) else indices)
