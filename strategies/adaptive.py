"""The candidate of least predicted cost, given the operands' statistics. Its weights are in adaptive.json."""

from autotune.planning.cost.model import bundled_model, default_model, load_model

strategy = bundled_model("adaptive")
from_file = load_model
from_name = default_model
