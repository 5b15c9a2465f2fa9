"""The candidate of least cost, from what a compiler knows. Its weights are in adaptive-static.json."""

from autotune.learn.model import bundled_model

strategy = bundled_model("adaptive-static")
