#!/usr/bin/env bash
# Measures a campaign into a folder. Its parts are the functions below. By default it makes the reference
# results; `training` runs the parts that the weights for autotune's code are fitted to. A survey times what the
# model ranks high or is unsure of, so a second one after a fit mends that fit's own errors.
# docs/learning.md says how the weights are then bundled.
#
#     reference.sh FOLDER [PARTS] [NUMBER OF THE FIRST GENERATED KERNEL]
set -u
results=$(realpath -m "${1:?Name a folder for the results.}")
parts=${2:-llvm schedules mlir}
# Training takes kernels with numbers below 8001, and the model was designed on those.
first=${3:-9001}

# In an empty folder the kernels go by their bundled names, so the stored commands work anywhere.
cd "$(mktemp -d)" || exit 1
run() { autotune run "$@" --results "$results" --json >/dev/null; }
# The range of this many kernels, after skipping some.
numbers() { echo "$((first + ${2:-0}))-$((first + ${2:-0} + $1 - 1))"; }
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
    run "generated:$(numbers 20 400)" mesh:4e6 powerlaw:4e6 --sample 1 --max-work 5e7 --max-orders 6
    # A second run of these gives the noise floor.
    run "generated:$(numbers 60)" $sample 1
}

mlir() {
    run kernels $sample 2 --backend mlir
    run "generated:$(numbers 200)" $sample 1 --backend mlir
}

orders() {
    run "generated:$(numbers 1400)" $sample 1
    run "wide:$(numbers 200)" $sample 1
    for kernel in spgemm spgemm-inner spgemm-masked triangles add galerkin spmv-t spmm-at; do
        run $kernel $sample 6 --convert
    done
    # These have 8,192 to 32,768 rows, so a stride across them crowds a few sets of each cache.
    run "generated:$(numbers 200)" uniform:262144 features:196608 powerlaw:131072 mesh:223232 --sample 1 \
        --max-work 2e7 --max-orders 8 --calls 10
}

survey="standard --max-work 2e7 --survey 12 --sample"

schedules() {
    run kernels $survey 1
    run "generated:$(numbers 60 500)" $survey 1
    run "wide:$(numbers 30 500)" $survey 1
    run "gradient:$(numbers 10)" $survey 1
}

surveys() {
    run kernels $survey 3
    run "generated:$(numbers 450)" $survey 1
    run "generated:$(numbers 270 630)" $survey 1
    run "wide:$(numbers 300)" $survey 1
    run "gradient:$(numbers 150)" $survey 1
}

# Calls that pay for their own conversions, and calls on two threads.
calls() {
    for how in "--calls 1" "--threads 2"; do
        run kernels $survey 1 $how
        run "generated:$(numbers 60 900)" $survey 1 $how
        for kernel in spmv spmv-t spmm; do run $kernel mesh:2e6 powerlaw:2e6 words:2e6 --survey 8 $how; done
    done
}

# The commonest kernels, on many matrices and at many widths.
products() {
    run spmv standard --survey 16
    for kernel in spmv-t spmv-complex shortest-paths cg; do run $kernel $survey 14; done
    for kernel in ata-x gnn gnn-grad; do run $kernel $survey 10; done
    for kernel in spgemm spgemm-masked triangles galerkin gnn-max attention; do run $kernel $survey 24; done
    run spmm --dtype c128 $survey 14
    for width in 4 8 16 32 64 128 256; do
        for kernel in spmm spmm-bt; do run $kernel --size "j=$width" $survey 9; done
    done
    for entries in 3e4 3e5; do run spmv "mesh:$entries" "stencil:$entries" --survey 16; done
}

# Blocks whose rows are longer than many tiles.
wide() {
    for width in 384 512 600 1024 2048; do
        for kernel in spmm spmm-at; do run $kernel --size "j=$width" standard --max-work 5e7 --survey 12 --sample 12; done
        for type in f32 f64 c128; do
            run spmm --size "j=$width" --dtype $type pruned:1e4 elements:2e4 powerlaw:2e4 --survey 12
        done
    done
}

large() {
    for entries in 1e6 3e6 1e7; do
        local matrices="mesh:$entries stencil:$entries powerlaw:$entries uniform:$entries"
        run spmv $matrices --survey 16
    done
    for entries in 1e6 4e6; do
        local matrices="mesh:$entries powerlaw:$entries"
        for width in 8 32; do run spmm $matrices --size "j=$width" --survey 12; done
        for kernel in spmv-t sddmm; do run $kernel $matrices --survey 8; done
    done
    for width in 16 32 64; do run spmm mesh:7e6 elements:7e6 uniform:5e6 --size "j=$width" --survey 10; done
}

# Data matrices, pruned weights, and what the formats `columns` and `stripes` and the knob `wave` are for.
data() {
    local tall="words:1e6 words:6e6 features:1e6 features:6e6"
    for kernel in spmv spmv-t; do run $kernel $tall words:3e6 features:3e6 crowded:4e6 --survey 14; done
    for width in 4 10 16 24; do
        for kernel in spmm spmm-at; do run $kernel $tall --size "j=$width" --survey 10; done
    done
    for width in 8 16 32 64; do
        run spmm elements:1e5 elements:1e6 pruned:1e5 pruned:4e5 --size "j=$width" --survey 14
        run spmm standard --max-work 4e7 --size "j=$width" --survey 14 --sample 12
    done
    for width in 16 32; do run spmm crowded:2e6 crowded:1e7 --size "j=$width" --survey 12; done
    for kernel in spmm spmm-at; do
        run $kernel crowded:8e6 --size j=128 --survey 10
        run $kernel crowded:2e7 --size j=48 --survey 8
    done
    run spmm crowded:5e6 --size j=256 --survey 10
    run spmv-t powerlaw:3e6 powerlaw:8e6 uniform:8e6 --survey 12
    run spmm crowded:2.4e7 uniform:5e6 --survey 8
    for kernel in spmm-bt spmm-ct dsmm "Y[j,i] = X[j,k]*A[i,k]"; do
        for width in 64 200; do
            run "$kernel" pruned:1.4e5 pruned:5e5 --format A=csr --dtype f32 --size "j=$width" --survey 12
        done
    done
    run "y[i] = A[i,j]*A[j,k]*A[k,l]*x[l]" mesh:3e5 mesh:6e6 elements:8e6 powerlaw:2e6 --format A=csr --survey 10
}

# Recurrences, and kernels with index arrays. The reference computes a recurrence in Python, so those stay small.
sweeps() {
    for kernel in trsv trsv-t gauss-seidel symgs; do
        run $kernel standard --max-work 2e6 --survey 12 --sample 12
        run $kernel mesh:3e5 elements:5e5 powerlaw:3e5 --survey 12
    done
    run trsm standard --max-work 1e6 --survey 12 --sample 12
    for kernel in ic0 ilu0 group-sums attention-edges nearest-neighbours; do run $kernel $survey 6; done
}

# Filters of a sparse product, which can be kept a row at a time.
filters() {
    local product="S[i,j] = A[i,k] * B[k,j]" formats="--format A=csr --format B=csr --format T=csr"
    for ranked in "S[i,j] if i != j" "S[i,j] if j > i" "S[i,j] if S[i,j] > 0.1" "abs(S[i,j])"; do
        run "$product; T[i,j] = S[i,j] if top[j]($ranked, 5)" $formats --survey 12 \
            uniform:2e4 uniform:8e4 powerlaw:2e4 crowded:1.5e5 elements:1e5
    done
}

training() { for part in llvm orders surveys calls products wide large data sweeps filters; do "$part"; done; }

for part in $parts; do "$part"; done
