"""Learned strategies as JSON files: the bundled ones, a user's installed refits, and any other."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from autotune import folders, installed
from autotune.errors import DataError, located
from autotune.ordering.strategy import LEARNED
from autotune.planning.cost.adaptive import Adaptive
from autotune.planning.cost.folds import Folds
from autotune.planning.cost.linear import Fit, Model, Rule
from autotune.planning.cost.network import Network

FORMAT_VERSION = Adaptive.format_version
_MOST_BYTES = 16 * 2**20


def learned(strategy: str, fits: Mapping[str, Fit]) -> Model:
    """The strategy as it is fitted today."""
    return Rule(strategy, fits) if strategy == "adaptive-static" else Adaptive(strategy, fits)


def load_model(path: Path) -> Model:
    with located(path), path.open("rb") as file:
        return _parsed(file.read(_MOST_BYTES + 1))


@cache
def bundled_model(strategy: str) -> Model:
    return load_model(folders.bundled("strategies") / f"{strategy}.json")


def default_model(strategy: str) -> Model:
    """The bundled one, but for the back ends for which this user has installed a refit."""
    content = installed.contents().get(strategy)
    return bundled_model(strategy) if content is None else _with_refit(strategy, content)


@cache
def _with_refit(strategy: str, content: bytes) -> Model:
    bundled = bundled_model(strategy)
    try:
        refit = _parsed(content)
        if refit.strategy != strategy or not refit.meanings.keys() <= bundled.meanings.keys():
            raise DataError(f"Its terms are not those of {strategy}.")
    except DataError as error:
        raise DataError(f"{installed.path(strategy)}: {error} To remove it: {installed.UNDO}") from None
    return replace(bundled, fits={**bundled.fits, **refit.fits})


def install(strategy: str, fits: Mapping[str, Fit]) -> None:
    """Makes these fits this user's default. An installed fit for another back end stays."""
    earlier = installed.contents().get(strategy)
    kept = {} if earlier is None else _parsed(earlier).fits
    installed.install(strategy, learned(strategy, {**kept, **fits}).as_json())


def _parsed(content: bytes) -> Model:
    try:
        if len(content) > _MOST_BYTES:
            raise ValueError("it is too large")
        return _from_json(json.loads(content))
    except DataError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"This is no strategy that `autotune learn` wrote: {cause}.") from None


def _from_json(fields: dict[str, Any]) -> Model:
    if fields["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"The file has format version {fields['format_version']}, which needs a newer autotune."
        )
    fits = {name: _fit_from_json(fit) for name, fit in fields["fits"].items()}
    model = (learned if fields["format_version"] > 1 else Model)(fields["strategy"], fits)
    if model.strategy not in LEARNED or not model.fits:
        raise ValueError("it holds no weights of a learned strategy")
    for fit in model.fits.values():
        listed = [
            *fit.history,
            *fit.importances.values(),
            *fit.folds.kernels.values(),
            *fit.folds.data.values(),
        ]
        if not all(map(math.isfinite, listed)) or fit.folds.unit not in ("group", "matrix", ""):
            raise ValueError("its record of the study is damaged")
    for weights in (weights for fit in model.fits.values() for weights in fit.all_weights()):
        for term, weight in weights.items():
            if term not in model.meanings or not 0 <= weight < math.inf:
                raise ValueError(f'"{term}" is no term of the model, or its weight {weight} is out of range')
    return model


def _fit_from_json(fields: dict[str, Any]) -> Fit:
    parts: dict[str, Any] = {
        "folds": Folds(**fields.get("folds", {})),
        "network": Network(**fields["network"]) if fields.get("network") else None,
        "held_out_networks": {
            fold: Network(**own) for fold, own in fields.get("held_out_networks", {}).items()
        },
    }
    return Fit(**fields | parts)
