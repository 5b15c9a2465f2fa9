"""Stands in for a new process, which would take much longer."""

import sys

from autotune import cache
from autotune.dropin import expressions
from autotune.runtime import specialising


def forget():
    """Drops the plans and the code that this process holds. Those on disk stay."""
    cache._cache_in.cache_clear()
    specialising._family.cache_clear()
    expressions._recent.clear()
    if variants := sys.modules.get("autotune.torch.variants"):
        variants._variant.cache_clear()
