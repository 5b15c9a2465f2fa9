"""The candidate of least predicted cost, given the operands' statistics. Its weights are in adaptive.json."""

from autotune.planning.strategy_files import bundled, in_use, load_learned

strategy = bundled("adaptive")
from_file = load_learned
from_name = in_use
