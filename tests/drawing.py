"""Seeded random kernels with data, and their results worked out by brute force in NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

import autotune

LOOPS = "ijkl"


@dataclass
class Draw:
    kernel: autotune.Kernel
    operands: dict
    expected: np.ndarray
    extents: dict


def draw_format(random, rank, output=False):
    names = "abcd"[:rank]
    dimensions = list(random.permutation(rank))
    levels = [names[d] for d in dimensions]
    if not output and random.random() < 0.12:
        blocked = [d for d in dimensions if random.random() < 0.7]
        sizes = {d: random.integers(1, 4) for d in blocked}
        levels = [f"{names[d]} floordiv {sizes[d]}" if d in sizes else names[d] for d in dimensions]
        levels += [f"{names[d]} mod {sizes[d]}" for d in blocked]
    kinds = list(random.choice(["dense", "compressed", "loose_compressed"], len(levels), p=[0.4, 0.5, 0.1]))
    if random.random() < 0.25:
        start = random.integers(len(levels))
        stop = random.integers(start, len(levels))
        soa = ", soa" if random.random() < 0.5 else ""
        kinds[start] = "compressed(nonunique)"
        for depth in range(start + 1, stop + 1):
            repeats = depth < stop or random.random() < 0.4
            kinds[depth] = (
                f"singleton(nonunique{soa})" if repeats else "singleton(soa)" if soa else "singleton"
            )
    elif not output and kinds[-1] == "compressed" and random.random() < 0.15:
        kinds[-1] = "compressed(nonordered)"
    elif kinds[0] == "dense" and random.random() < 0.1:
        kinds[0] = "batch"
    text = f"({', '.join(names)}) -> ({', '.join(f'{level} : {kind}' for level, kind in zip(levels, kinds))})"
    if not output and random.random() < 0.2:
        text += f", posWidth = {random.choice([16, 64])}, crdWidth = {random.choice([8, 16, 32, 64])}"
    return text


def draw_subscript(random, extents):
    """Its coefficients by loop, and its constant."""
    loops, chance = list(extents), random.random()
    if chance < 0.78:
        return {random.choice(loops): 1}, 0
    if chance < 0.84:
        return {}, int(random.integers(3))
    chosen = random.choice(loops, min(len(loops), random.integers(1, 3)), replace=False)
    terms = {loop: int(random.choice([1, 1, 1, 2, 3, -1])) for loop in chosen}
    return terms, int(random.integers(2)) + sum(extents[loop] - 1 for loop, n in terms.items() if n < 0)


def draw_views(random, seen):
    """Views, the stored shape that they turn into `seen`, and the same in NumPy."""
    views, steps, shape = [], [], tuple(seen)
    for _ in range(random.integers(1, 3)):
        kind = random.choice(["slice", "pad", "reshape"])
        if kind == "slice":
            windows = [[int(random.integers(3)), n, int(random.integers(1, 3))] for n in shape]
            views.append({"slice": windows})
            steps.append(lambda x, w=windows: x[tuple(slice(o, o + (n - 1) * s + 1, s) for o, n, s in w)])
            shape = tuple(o + (n - 1) * s + 1 + int(random.integers(2)) for o, n, s in windows)
        elif kind == "pad":
            before = [int(random.integers(min(n, 3))) for n in shape]
            margins = [[b, int(random.integers(min(n - b, 2)))] for b, n in zip(before, shape)]
            views.append({"pad": margins})
            steps.append(lambda x, m=margins: np.pad(x, m))
            shape = tuple(n - sum(margin) for n, margin in zip(shape, margins))
        else:
            size = int(np.prod(shape))
            first = int(random.choice([d for d in range(1, size + 1) if size % d == 0]))
            source = (size,) if len(shape) > 1 and random.random() < 0.5 else (first, size // first)
            views.append({"reshape": {"from": list(source), "to": list(shape)}})
            steps.append(lambda x, target=shape: x.reshape(target))
            shape = source

    def apply(array):
        for step in reversed(steps):
            array = step(array)
        return array

    return views[::-1], shape, apply


def draw_data(random, shape, is_sparse):
    """An operand and its dense equal. Small whole numbers keep every sum exact."""
    if not is_sparse:
        dense = random.integers(-3, 4, shape).astype(float)
        return dense, dense
    count = int(np.prod(shape) * random.choice([0, 0.1, 0.3, 0.6, 1.5]) + random.random())
    coordinates = tuple(random.integers(extent, size=count) for extent in shape)
    values = random.integers(-3, 4, count).astype(float)
    dense = np.zeros(shape)
    np.add.at(dense, coordinates, values)
    operand = sparse.coo_array((values, coordinates), shape=shape)
    if len(shape) == 2 and random.random() < 0.5:
        operand = operand.asformat(random.choice(["csr", "csc"]))
    return operand, dense


def draw(seed):
    random = np.random.default_rng(seed)
    sizes = [1, 2, 3, 4, 5, 7, 9, 19]
    extents = {loop: int(random.choice(sizes)) for loop in LOOPS[: random.integers(1, 5)]}
    grid = dict(zip(extents, np.indices(tuple(extents.values()), sparse=True)))
    operands, formats, views, seen, used = {}, {}, {}, {}, set()
    uses = []

    def access():
        if uses and random.random() < 0.12:
            name, subscripts = uses[random.integers(len(uses))]
            same = [
                s
                for s in itertools.permutations(subscripts)
                if list(map(reach, s)) == list(map(reach, subscripts))
            ]
            subscripts = same[random.integers(len(same))]
        else:
            name = "ABCDEFGH"[len(operands)]
            subscripts = [
                draw_subscript(random, extents)
                for _ in range(random.choice([0, 1, 2, 3], p=[0.03, 0.3, 0.47, 0.2]))
            ]
            shape, apply = tuple(map(reach, subscripts)), lambda x: x
            if shape and np.prod(shape) < 200 and random.random() < 0.15:
                views[name], shape, apply = draw_views(random, shape)
            if shape and random.random() < 0.65:
                formats[name] = draw_format(random, len(shape))
                if max(shape) > 256:
                    formats[name] = formats[name].replace("crdWidth = 8", "crdWidth = 16")
                if np.prod(shape) > 20_000:
                    formats[name] = formats[name].replace("posWidth = 16", "posWidth = 32")
            operands[name], dense = draw_data(random, shape, name in formats)
            seen[name] = apply(dense)
        uses.append((name, subscripts))
        loops = {loop for terms, _ in subscripts for loop in terms}
        used.update(loops)
        values = seen[name][
            tuple(sum(n * grid[loop] for loop, n in terms.items()) + c for terms, c in subscripts)
        ]
        text = ",".join(
            "+".join([str(c), *(f"{n}*{loop}" for loop, n in terms.items())]) for terms, c in subscripts
        )
        return f"{name}[{text.replace('+-', '-')}]", [(loops, values)]

    def reach(subscript):
        return sum(n * (extents[loop] - 1) for loop, n in subscript[0].items() if n > 0) + subscript[1] + 1

    def expression(leaves):
        """Its text, and its terms once multiplied out, each with the loops that it runs over."""
        if leaves == 1:
            return ("2", [(set(), 2.0)]) if uses and random.random() < 0.08 else access()
        split = random.integers(1, leaves)
        (left_text, left), (right_text, right) = expression(split), expression(leaves - split)
        op = random.choice(["*", "+", "-"], p=[0.6, 0.25, 0.15])
        if op == "*":
            shared = set.intersection(*(set().union(*(loops for loops, _ in side)) for side in (left, right)))
            terms = [(a | b | shared, x * y) for a, x in left for b, y in right]
        else:
            terms = left + [(loops, values if op == "+" else -values) for loops, values in right]
        return f"({left_text} {op} {right_text})", terms

    text, terms = expression(random.integers(1, 5))
    output = [loop for loop in random.permutation(list(extents)) if random.random() < 0.6][:3]
    expected = np.zeros([extents[loop] for loop in output])
    for loops, values in terms:
        spanned = [extents[loop] if loop in loops or loop in output else 1 for loop in extents]
        expected = expected + np.einsum(
            f"{''.join(extents)}->{''.join(output)}", np.broadcast_to(values, spanned)
        )
    if output and random.random() < 0.4:
        formats["Z"] = draw_format(random, len(output), output=True)
    kernel = autotune.Kernel(
        f"Z[{','.join(output)}] = {text}",
        formats,
        {loop: extents[loop] for loop in used.union(output)},
        dtype=random.choice(["f32", "f64"]),
        views=views,
    )
    return Draw(kernel, operands, expected, {loop: extents[loop] for loop in kernel.variables})
