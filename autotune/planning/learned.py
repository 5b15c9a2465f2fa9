"""What the two learned strategies share: their fitted weights, by back end, and the record of the fit."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, field
from pathlib import Path
from typing import ClassVar

from autotune import folders
from autotune.frozen import frozen
from autotune.ordering import Candidate, Choice
from autotune.planning.cost.terms import Weights


@frozen
class Folds:
    """The fold of each family of kernels, and of each set of data."""

    kernels: Mapping[str, int] = field(default_factory=dict)
    data: Mapping[str, int] = field(default_factory=dict)
    unit: str = "group"
    """Held out beside the kernel: the matrix's "group", the "matrix" where all share one, or nothing."""

    def __str__(self) -> str:
        beside = {"group": " and the matrix's group", "matrix": " and the matrix (all share one group)"}
        return f"the kernel{beside.get(self.unit, ' (there is only one matrix)')} held out"


@frozen
class Fit:
    """For one back end."""

    weights: Weights
    held_out: Mapping[str, Weights] = field(default_factory=dict)
    """By fold: weights that were fitted with none of its kernels and none of its matrices' groups."""
    folds: Folds = field(default_factory=Folds)
    cases: int = 0
    settings: tuple[str, ...] = ()
    history: tuple[float, ...] = ()
    """The mean slowdown, on the training cases, at each trial of the study."""
    importances: Weights = field(default_factory=dict)
    network: str = ""
    """Only `adaptive` has one."""
    held_out_networks: Mapping[str, str] = field(default_factory=dict)

    def in_fold(self, fold: str) -> Fit:
        """What was fitted without that fold, or if there is none on all cases. It has no record."""
        if fold not in self.held_out:
            return Fit(self.weights, network=self.network)
        return Fit(self.held_out[fold], network=self.held_out_networks.get(fold, ""))


@frozen
class Price:
    """What is predicted for one candidate, term by term."""

    counts: Mapping[str, float]
    seconds: Mapping[str, float]

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


@frozen
class Learned(ABC):
    fits: Mapping[str, Fit]

    name: ClassVar[str]
    format_version: ClassVar[int]
    meanings: ClassVar[Mapping[str, str]]
    """What each of its terms counts."""

    def fitted_backend(self, backend: str) -> str:
        """Weights for another back end still serve, but only with that back end's counts."""
        return backend if backend in self.fits else next(iter(self.fits))

    def fit(self, backend: str) -> Fit:
        return self.fits[self.fitted_backend(backend)]

    @abstractmethod
    def __call__(self, choice: Choice) -> Candidate | None: ...

    @abstractmethod
    def prices(self, choice: Choice) -> dict[Candidate, Price]: ...

    def as_json(self) -> str:
        fits = {backend: asdict(fit) for backend, fit in self.fits.items()}
        for fit in (fit for fit in fits.values() if not fit["network"]):
            del fit["network"], fit["held_out_networks"]
        fields = {"format_version": self.format_version, "strategy": self.name, "fits": fits}
        return json.dumps(fields, indent=1) + "\n"

    def save(self, path: Path) -> None:
        folders.write_outputs({path: self.as_json()})
