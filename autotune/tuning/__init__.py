"""A kernel and its operands to a fast callable: `compile` predicts a schedule, `tune` searches."""
