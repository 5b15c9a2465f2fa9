#!/usr/bin/env bash
# Measures the reference campaign into a folder: its `llvm` half, its `mlir` half, or by default both.
# docs/learning.md says how it is then bundled.
set -u
results=$(realpath -m "${1:?Name a folder for the results.}")
halves=${2:-llvm mlir}

# In an empty folder the kernels go by their bundled names, so the stored commands work anywhere.
cd "$(mktemp -d)" || exit 1
run() { autotune run "$@" --results "$results" --json >/dev/null; }
large="mesh:4e6 powerlaw:4e6 uniform:4e6"

llvm() {
    # A few wide kernels on the largest matrices would otherwise take most of the time.
    local sample="standard --max-work 2e7 --max-orders 12 --sample"
    run generated:700 $sample 1
    run wide:250 $sample 1
    run kernels $sample 3
    run kernels --max-orders 12
    local first=701
    for width in 3 6 7 13 19 33 50; do
        run "generated:$first-$((first + 19))" --size "j=$width" $sample 1
        first=$((first + 20))
    done
    run generated:70 $large --sample 1 --max-work 7e7 --max-orders 6

    local survey="standard --max-work 1.5e7 --survey 12 --sample"
    run kernels $survey 3
    run generated:220 $survey 1
    run wide:110 $survey 1
    for kernel in spmv spmv-t spmv-coo shortest-paths; do run $kernel $large --survey 10; done
    for kernel in spmm spmm-bt sddmm; do run $kernel $large --size j=8 --survey 8; done
}

mlir() {
    run kernels --backend mlir
    run kernels standard --sample 3 --max-work 2e7 --backend mlir
    run generated:500 standard --sample 2 --max-work 1e7 --max-orders 12 --backend mlir
}

for half in $halves; do "$half"; done
