"""Learned strategies as JSON files: the bundled ones, a user's installed refits, and any other."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from autotune import folders, installed
from autotune.errors import DataError, located, warn
from autotune.frozen import replace
from autotune.migrations.strategies import carried_over
from autotune.planning.adaptive import Adaptive
from autotune.planning.cost.model import CostModel
from autotune.planning.cost.terms import Weights, first_guesses
from autotune.planning.learned import Fit, Folds, Learned
from autotune.planning.rule import terms as rule_terms
from autotune.planning.rule.strategy import Rule

KINDS: dict[str, type[Adaptive | Rule]] = {kind.name: kind for kind in (Rule, Adaptive)}
_MOST_BYTES = 16 * 2**20


def load_learned(path: Path) -> Learned:
    with located(path), path.open("rb") as file:
        return _parsed(file.read(_MOST_BYTES + 1), path)


@cache
def bundled(name: str) -> Learned:
    """The tests check these. Checking all their networks takes as long as planning a direct call."""
    return _learned(name, json.loads((folders.bundled("strategies") / f"{name}.json").read_bytes())["fits"])


def in_use(name: str) -> Learned:
    """The bundled one, but for the back ends for which this user has installed a refit."""
    content = installed.contents().get(name)
    return bundled(name) if content is None else _with_refit(name, content)


def guessed_weights(name: str, backend: str) -> Weights:
    """Those that a fit from scratch starts with."""
    return first_guesses() if name == Adaptive.name else rule_terms.first_guesses(backend)


def install(name: str, fits: Mapping[str, Fit]) -> None:
    """Makes these fits this user's default. An installed fit for another back end stays."""
    earlier = installed.contents().get(name)
    kept = {} if earlier is None else _parsed(earlier, installed.path(name)).fits
    installed.install(name, KINDS[name]({**kept, **fits}).as_json())


@cache
def _with_refit(name: str, content: bytes) -> Learned:
    try:
        refit = _parsed(content, installed.path(name))
        if refit.name != name:
            raise DataError(f"Its terms are not those of {name}.")
    except DataError as error:
        raise DataError(f"{installed.path(name)}: {error} To remove it: {installed.UNDO}") from None
    return replace(refit, fits={**bundled(name).fits, **refit.fits})


@lru_cache(maxsize=16)
def _parsed(content: bytes, path: Path) -> Learned:
    """It is cached, so that an old file is reported once."""
    try:
        if len(content) > _MOST_BYTES:
            raise ValueError("it is too large")
        return _from_json(json.loads(content), path)
    except DataError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"This is no strategy that `autotune learn` wrote: {cause}.") from None


def _from_json(fields: dict[str, Any], path: Path) -> Learned:
    version, name, fits = fields["format_version"], fields["strategy"], fields["fits"]
    if version > KINDS.get(name, Adaptive).format_version:
        raise DataError(f"The file has format version {version}, which needs a newer autotune.")
    if name not in KINDS or not fits:
        raise ValueError("it holds no weights of a learned strategy")
    if is_old := version < KINDS[name].format_version:
        fits = {
            backend: carried_over(name, fit, guessed_weights(name, backend)) for backend, fit in fits.items()
        }
    learned = _learned(name, fits)
    for fit in learned.fits.values():
        _check(fit, learned.meanings)
    if is_old:
        warn(
            f"{path} was fitted by an earlier release. Its weights are carried over to today's terms, but a "
            "refit is due: measure with `autotune run`, and then run `autotune learn`."
        )
    return learned


def _learned(name: str, fits: Mapping[str, Any]) -> Learned:
    return KINDS[name](
        {backend: Fit(**fit | {"folds": Folds(**fit.get("folds", {}))}) for backend, fit in fits.items()}
    )


def _check(fit: Fit, terms: Mapping[str, str]) -> None:
    listed = [*fit.history, *fit.importances.values(), *fit.folds.kernels.values(), *fit.folds.data.values()]
    if not all(map(math.isfinite, listed)) or fit.folds.unit not in ("group", "matrix", ""):
        raise ValueError("its record of the study is damaged")
    for own in (fit, *map(fit.in_fold, fit.held_out)):
        for term, weight in own.weights.items():
            if term not in terms or not 0 <= weight < math.inf:
                raise ValueError(f'"{term}" is no term of the model, or its weight {weight} is out of range')
        if own.network and not CostModel(own.weights, own.network).is_sound:
            raise ValueError("its network is damaged")
