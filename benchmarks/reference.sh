#!/usr/bin/env bash
# Measures a campaign into a folder. Its parts are `llvm` and `mlir`, which by default make the reference
# results, and `surveys`, which only training needs. docs/learning.md says how the weights are then bundled.
set -u
results=$(realpath -m "${1:?Name a folder for the results.}")
parts=${2:-llvm mlir}

# In an empty folder the kernels go by their bundled names, so the stored commands work anywhere.
cd "$(mktemp -d)" || exit 1
run() { autotune run "$@" --results "$results" --json >/dev/null; }
large="mesh:4e6 powerlaw:4e6"
# Without a limit on work, a few wide kernels on the largest matrices would take most of the time.
sample="standard --max-work 1e7 --max-orders 8 --sample"

# The model was designed on kernels with numbers below 5001.
llvm() {
    run kernels $sample 2
    run generated:5001-5280 $sample 1
    run wide:5001-5100 $sample 1
    local first=5301
    for width in 3 6 7 13 19 33; do
        run "generated:$first-$((first + 7))" --size "j=$width" $sample 1
        first=$((first + 8))
    done
    run generated:5401-5420 $large --sample 1 --max-work 5e7 --max-orders 6
    # A second run of these gives the noise floor.
    run generated:5001-5060 $sample 1
}

mlir() {
    run kernels $sample 2 --backend mlir
    run generated:5001-5200 $sample 1 --backend mlir
}

surveys() {
    local survey="standard --max-work 1e7 --survey 10 --sample"
    run kernels $survey 2
    run generated:220 $survey 1
    run wide:60 $survey 1
    for kernel in spmv spmv-t; do run $kernel $large --survey 8; done
    for kernel in spmm sddmm; do run $kernel $large --size j=8 --survey 8; done
}

for part in $parts; do "$part"; done
