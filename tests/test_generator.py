"""The families of generated kernels."""

import hashlib

import pytest

import autotune
from autotune.lab.generator import generated_kernel, named_kernels, wide_kernel
from autotune.measure.reference.check import check_for
from autotune.storage.inputs import inputs_for


def test_the_first_family_is_the_one_that_stored_results_name():
    keys = "".join(generated_kernel(number).key for number in range(1, 101))
    assert hashlib.sha256(keys.encode()).hexdigest()[:16] == "470ca6e6d0f3b319"


@pytest.mark.parametrize("family", ["generated", "wide"])
def test_every_name_of_a_kernel_is_accepted_back(family):
    assert list(named_kernels(f"{family}:2")) == [f"{family}:1-1", f"{family}:2-2"]
    for label, make in named_kernels(f"{family.upper()}:17-19").items():
        for text in (label, make().name):
            assert [again() for again in named_kernels(text).values()] == [make()]
    assert not named_kernels(family) and not named_kernels("mttkrp-2")
    with pytest.raises(autotune.KernelError, match=f"Write {family}:300"):
        named_kernels(f"{family}:9-3")


def test_wide_kernels_span_the_language_and_can_be_checked():
    kernels, matrix = [wide_kernel(number) for number in range(1, 121)], autotune.load_tensor("rectangular")
    assert len(set(kernels)) == len(kernels)
    assert {kernel.dtype for kernel in kernels} == {"f64", "f32", "c128", "c64", "i64", "i32", "bool"}
    for word in ("max[", "min[", "any[", "relu(", "exp(", " if k", "+=", " / ", "**", "d[]"):
        assert any(word in kernel.expr for kernel in kernels), word
    for kernel in kernels:
        assert check_for(inputs_for(kernel, matrix).operands()).unchecked == 0, kernel
