"""Marks the stores that may bypass the caches, which saves reading a line only to overwrite it."""

from autotune.frozen import replace
from autotune.loops import ir
from autotune.loops.ir import Body, Statement
from autotune.loops.traversal import all_expressions, map_bodies, walk

# Narrower stores fill a line too slowly for the processor to gather them.
NARROWEST_BYTES = 32


def bypass_caches(stage: ir.Stage) -> Body:
    """For whole vectors of an output that the stage never reads, updates or clears."""
    body = stage.body
    if not stage.nontemporal:
        return body
    revisited = {part.buffer for part in all_expressions(body) if isinstance(part, ir.Load)}
    revisited |= {
        s.buffer for s in walk(body) if isinstance(s, ir.Clear) or (isinstance(s, ir.Store) and s.combine)
    }

    def marked(statement: Statement) -> Statement:
        match statement:
            case ir.Store(buffer, index) if buffer.role == "output" and buffer not in revisited:
                is_whole = statement.lanes * buffer.element_bytes % NARROWEST_BYTES == 0
                return replace(statement, nontemporal=is_whole and not isinstance(index, ir.Lanes))
        return map_bodies(statement, lambda inner: tuple(map(marked, inner)))

    return tuple(map(marked, body))
