"""MLIR's default, unless a short rule predicts a clear gain. Its weights are in adaptive-static.json."""

from autotune.planning.cost.model import bundled_model

strategy = bundled_model("adaptive-static")
