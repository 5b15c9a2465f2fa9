#!/usr/bin/env bash
# Measures the reference campaign into the folder given. docs/learning.md says how it is then bundled.
set -u
results=$(realpath -m "${1:?Name a folder for the results.}")

# In an empty folder the kernels go by their bundled names, so the stored commands work anywhere.
cd "$(mktemp -d)" || exit 1
run() { autotune run "$@" --results "$results" --json >/dev/null; }

# A few wide kernels on the largest matrices would otherwise take most of the time.
run generated:500 standard --sample 3 --max-work 3e7 --max-orders 24
run kernels standard --sample 5 --max-work 3e7 --max-orders 24
run kernels
run generated:60 mesh:4e6 powerlaw:4e6 uniform:4e6 --sample 1 --max-work 7e7 --max-orders 8

# A second run of some cases gives the noise floor.
run generated:320 standard --sample 1 --max-work 3e7 --max-orders 24

run kernels --backend mlir
run kernels standard --sample 3 --max-work 2e7 --backend mlir
run generated:500 standard --sample 2 --max-work 1e7 --max-orders 12 --backend mlir
