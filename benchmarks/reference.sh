#!/usr/bin/env bash
# Measures a campaign into a folder. Its parts are `llvm` and `mlir`, which by default make the reference
# results, and `surveys`, which only training needs. docs/learning.md says how the weights are then bundled.
#
#     reference.sh FOLDER [PARTS] [NUMBER OF THE FIRST GENERATED KERNEL]
set -u
results=$(realpath -m "${1:?Name a folder for the results.}")
parts=${2:-llvm mlir}
# The model was designed on kernels with numbers below 5001.
first=${3:-5001}

# In an empty folder the kernels go by their bundled names, so the stored commands work anywhere.
cd "$(mktemp -d)" || exit 1
run() { autotune run "$@" --results "$results" --json >/dev/null; }
# The range of this many kernels, after skipping some.
numbers() { echo "$((first + ${2:-0}))-$((first + ${2:-0} + $1 - 1))"; }
large="mesh:4e6 powerlaw:4e6"
# Without a limit on work, a few wide kernels on the largest matrices would take most of the time.
sample="standard --max-work 1e7 --max-orders 8 --sample"

llvm() {
    run kernels $sample 2
    run "generated:$(numbers 280)" $sample 1
    run "wide:$(numbers 100)" $sample 1
    local skipped=300
    for width in 3 6 7 13 19 33; do
        run "generated:$(numbers 8 $skipped)" --size "j=$width" $sample 1
        skipped=$((skipped + 8))
    done
    run "generated:$(numbers 20 400)" $large --sample 1 --max-work 5e7 --max-orders 6
    # A second run of these gives the noise floor.
    run "generated:$(numbers 60)" $sample 1
}

mlir() {
    run kernels $sample 2 --backend mlir
    run "generated:$(numbers 200)" $sample 1 --backend mlir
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
