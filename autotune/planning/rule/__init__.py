"""The static rule: a short cost model that needs no data, and that `autotune plugin` writes as C++."""
