"""MLIR's default, unless a short rule predicts a clear gain. Its weights are in adaptive-static.json."""

from autotune.planning.strategy_files import bundled

strategy = bundled("adaptive-static")
