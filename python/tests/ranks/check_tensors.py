"""torch's tensors as operands, and regions as tensors."""

import pytest
import torch

import sluice


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.bfloat16, torch.complex64])
def test_a_round_trip(rt, dtype):
    source = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2].T
    with rt.alloc(source.shape, dtype) as region:
        rt.copy(region, source).wait()
        shown = torch.from_dlpack(region)
    assert shown.dtype == dtype and torch.equal(shown, source)


def test_a_parameter_is_an_operand(rt):
    weights = torch.nn.Parameter(torch.ones(3, dtype=torch.bfloat16))
    rt.reduce(weights, weights * 2).wait()
    assert weights.tolist() == [3, 3, 3] and weights.requires_grad


def test_types_that_sluice_cannot_reduce_are_copied(rt):
    source, got = torch.tensor([1.0, 2]).to(torch.float8_e4m3fn), torch.zeros(2, dtype=torch.float8_e4m3fn)
    rt.copy(got, source).wait()
    assert got.float().tolist() == [1, 2]


def test_scalars_and_empty_tensors(rt):
    got = torch.tensor(0.0)
    rt.wait([rt.copy(got, torch.tensor(2.0)), rt.copy(torch.zeros(0, 3), torch.zeros(0, 3))])
    assert got == 2


def test_storage_stays_under_an_operation(rt):
    gate, tensor, got = rt.user_event(), torch.ones(100_000), torch.zeros(100_000)
    copied = rt.copy(got, tensor, after=gate)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(200_000)
    tensor.set_(torch.zeros(1))
    reused = [torch.full((100_000,), 7.0) for _ in range(4)]
    gate.trigger()
    copied.wait()
    assert (got == 1).all() and all((each == 7).all() for each in reused)


def test_tensors_that_are_not_plain_memory(rt):
    emptied, shrunk = torch.zeros(4), torch.zeros(4)
    emptied.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(4)
    for tensor in (
        emptied,
        shrunk,
        torch.zeros(4, device="meta"),
        torch.zeros(4).to_sparse(),
        torch.zeros(1).expand(4),
        torch.zeros(4, dtype=torch.complex64).conj(),
        torch.zeros(4, dtype=torch.complex64).conj().imag,
    ):
        with pytest.raises(sluice.InvalidError):
            rt.fill(tensor, 1)
