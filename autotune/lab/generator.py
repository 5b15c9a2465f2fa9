"""The families of seeded kernels to learn from, and their names."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from random import Random

from autotune import limits
from autotune.differentiation.gradient import derive
from autotune.errors import KernelError
from autotune.lab.random_programs import Drawing
from autotune.language.kernel import Kernel
from autotune.ordering.candidates import orders

_MOST_KERNELS = 100_000
_WIDTHS = (4, 4, 5, 8, 8, 12, 16, 16, 24, 32, 32, 48, 64, 100, 128, 256)
# Of the dense loops together, so that one call on a real matrix stays in the milliseconds.
_MOST_WORK = 512
_MATRIX_FORMATS = {"csr": 9, "csc": 5, "dcsr": 2, "dcsc": 1, "coo": 2, "bsr(2,2)": 0.5, "bsr(4,4)": 0.5}


def named_kernels(text: str) -> dict[str, Callable[[], Kernel]]:
    """What makes each kernel that the text names, by the text that names it alone. Empty for any other text.

    `generated:300` names kernels 1 to 300, `generated:17-20` those four, and `generated-17` that one.
    """
    ranged = re.sub(r"^([a-z]+)-(\d+)$", r"\1:\2-\2", text.lower())
    family, colon, _ = ranged.partition(":")
    make = FAMILIES.get(family)
    if not (make and colon):
        return {}
    return {f"{family}:{number}-{number}": partial(make, number) for number in generated_numbers(ranged)}


def generated_numbers(text: str) -> range:
    family, _, rest = text.partition(":")
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9})", rest.strip())
    numbers = range(int(match[1] or 1), int(match[2]) + 1) if match else None
    if not numbers:
        raise KernelError(f'"{text}" names no kernels. Write {family}:300, or a range: {family}:17-20.')
    limits.require_within(len(numbers), _MOST_KERNELS, "The number of generated kernels")
    return numbers


def generated_kernel(number: int) -> Kernel:
    """A product of two to four operands in three to six loops, in any layout."""
    return _first_with_a_choice(
        _draw(Random(f"{number}/{attempt}"), f"generated-{number}") for attempt in count()
    )


def wide_kernel(number: int) -> Kernel:
    """A program with functions, reductions and guards, in any type."""
    seeds = (Random(f"wide/{number}/{attempt}") for attempt in count())
    return _first_with_a_choice(Drawing(random).kernel(f"wide-{number}") for random in seeds)


def gradient_kernel(number: int) -> Kernel:
    """The backward pass of a product, for one or two of its operands."""
    seeds = (Random(f"gradient/{number}/{attempt}") for attempt in count())
    return _first_with_a_choice(_differentiated(random, f"gradient-{number}") for random in seeds)


FAMILIES = {"generated": generated_kernel, "wide": wide_kernel, "gradient": gradient_kernel}


def _differentiated(random: Random, name: str) -> Kernel | None:
    product = _draw(random, name)
    if not product or list(product.formats) != ["A"] or product.formats["A"].blocked:
        return None
    gradient = derive(product, random.sample(product.inputs, random.choice([1, 2])))
    if not gradient or gradient.constants or "A" not in gradient.kernel.inputs:
        return None
    return gradient.kernel.replace(name=name, sizes=product.sizes, matrix="A")


def _first_with_a_choice(drawn: Iterable[Kernel | None]) -> Kernel:
    return next(kernel for kernel in drawn if kernel and len(orders(kernel)) > 1)


def _draw(random: Random, name: str) -> Kernel | None:
    """`A[i,k]` takes the matrix. The other loops are dense, but for a second sparse matrix's `n`."""
    second = random.random() < 0.1
    dense = list("jlmp"[: random.choices([1, 2, 3, 4], [10, 8, 2, 0.7])[0]])[: 2 if second else 4]
    sizes = {loop: random.choice(_WIDTHS) for loop in dense}
    long = ["i", "k", *["n"] * second]

    def subscripts(least: int) -> list[str]:
        """At most one long loop, so that no dense tensor is as large as the matrix would be."""
        chosen = random.sample(dense, random.randint(least, min(len(dense), 2)))
        chosen += [random.choice(long)] if random.random() < 0.8 or not chosen else []
        return random.sample(chosen, len(chosen))

    operands = {"A": ["i", "k"]}
    formats = {"A": _matrix_format(random, blocks=len(dense) < 3 and not second)}
    if second:
        operands["S"] = random.sample(["k", "n"], 2)
        formats["S"] = _matrix_format(random, blocks=False)
    for tensor in "BCD"[: random.randint(1, 3 - second)]:
        operands[tensor] = subscripts(least=int(random.random() < 0.85))
    shape = random.choices(["dense", "scalar", "sampled"], [16, 2, 2])[0]
    output = {"dense": subscripts(least=int(random.random() < 0.85)), "scalar": [], "sampled": ["i", "k"]}[
        shape
    ]
    if shape == "sampled":
        formats["Z"] = formats["A"]
    uses = [loop for loops in (*operands.values(), output) for loop in loops]
    idle = any(uses.count(loop) < 2 for loop in dense) or any(uses.count(loop) < 2 for loop in long[1:])
    if (
        idle
        or math.prod(sizes.values()) > _MOST_WORK // (8 if second else 1)
        or "bsr" in formats.get("Z", "")
    ):
        return None
    factors = [f"{tensor}[{','.join(loops)}]" for tensor, loops in operands.items()]
    loops = sorted(set(uses))
    return Kernel(
        f"Z[{','.join(output)}] = {' * '.join(random.sample(factors, len(factors)))}",
        formats,
        sizes,
        random.sample(loops, len(loops)) if random.random() < 0.3 else None,
        random.choices(["f64", "f32"], [3, 1])[0],
        matrix="A",
        name=name,
    )


def _matrix_format(random: Random, blocks: bool) -> str:
    formats = {name: weight for name, weight in _MATRIX_FORMATS.items() if blocks or "bsr" not in name}
    return random.choices(list(formats), list(formats.values()))[0]
