"""Checks every collective against the same arithmetic done locally, on three ranks."""

import functools
import itertools

import forked
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed import ReduceOp

same = functools.partial(torch.testing.assert_close, rtol=0, atol=0, check_stride=False)

LAYOUTS = {
    "contiguous": lambda t: t.clone(),
    "transposed": lambda t: t.permute(*reversed(range(t.dim()))).contiguous().permute(*reversed(range(t.dim()))),
    "stepped": lambda t: torch.stack([t, t], -1)[..., 1],
    "parameter": lambda t: torch.nn.Parameter(t.clone(), requires_grad=t.is_floating_point()),
}
SHAPES = [(2, 3), (0, 4), (2, 3, 2, 2, 3, 2), (130, 301)]


def data(seed, shape=(2, 3), dtype=torch.float32):
    """Returns small whole numbers, whose sums and products are exact in every type."""
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.randint(0, 2 if dtype == torch.bool else 5, shape, generator=generator).to(dtype)
    return numbers * (1 + 2j) if dtype.is_complex else numbers


def cases():
    for layout, shape in itertools.product(LAYOUTS.values(), SHAPES):
        yield layout, shape, torch.float32
    for dtype in torch.bool, torch.int8, torch.bfloat16, torch.complex64:
        yield LAYOUTS["transposed"], (2, 3), dtype


def check_operators(rank, size):
    whole = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool]
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for op, combine, dtypes in [
        (ReduceOp.SUM, torch.add, [*whole, *floats, torch.complex64, torch.complex128]),
        (ReduceOp.PRODUCT, torch.mul, whole + floats),
        (ReduceOp.MIN, torch.minimum, whole + floats),
        (ReduceOp.MAX, torch.maximum, whole + floats),
        (ReduceOp.BAND, torch.bitwise_and, whole),
        (ReduceOp.BOR, torch.bitwise_or, whole),
        (ReduceOp.BXOR, torch.bitwise_xor, whole),
    ]:
        for dtype in dtypes:
            tensor = data(rank, (40,), dtype)
            dist.all_reduce(tensor, op)
            expected = functools.reduce(combine, [data(r, (40,), dtype) for r in range(size)])
            same(tensor.view(torch.uint8), expected.view(torch.uint8))
    for dtype in [*floats, torch.complex64]:
        tensor = data(rank, dtype=dtype) * size
        dist.all_reduce(tensor, ReduceOp.AVG)
        same(tensor, sum(data(r, dtype=dtype) for r in range(size)))


def check_premultiplied_sum(rank, size):
    expected = sum(data(r, (size, 2)) * (r + 0.5) for r in range(size))
    for factor in rank + 0.5, torch.tensor([rank + 0.5]):
        op = dist._make_nccl_premul_sum(factor)
        tensor, shard = data(rank, (size, 2)), torch.empty(1, 2)
        dist.reduce_scatter_tensor(shard, tensor, op)
        same(shard[0], expected[rank])
        dist.reduce(tensor, 1, op)
        same(tensor, expected if rank == 1 else data(rank, (size, 2)))
        tensor = data(rank, (size, 2))
        dist.all_reduce(tensor, op)
        same(tensor, expected)


def check_rooted(rank, size):
    for layout, shape, dtype in cases():
        values = [data(r, shape, dtype) for r in range(size)]
        tensor = layout(values[rank])
        dist.broadcast(tensor, 2)
        same(tensor, values[2])
        tensor = layout(values[rank])
        dist.reduce(tensor, 1)
        same(tensor, functools.reduce(torch.add, values) if rank == 1 else values[rank])
        outputs = [layout(torch.zeros_like(value)) for value in values] if rank == 1 else None
        dist.gather(layout(values[rank]), outputs, 1)
        same(outputs, values if rank == 1 else None)
        dist.scatter(tensor, [layout(value) for value in values[::-1]] if rank == 2 else None, 2)
        same(tensor, values[::-1][rank])


def check_all_reduce_and_all_gather(rank, size):
    for layout, shape, dtype in cases():
        values = [data(r, shape, dtype) for r in range(size)]
        tensor = layout(values[rank])
        outputs, output = [layout(torch.zeros_like(v)) for v in values], layout(torch.zeros_like(torch.cat(values)))
        dist.all_gather(outputs, tensor)
        dist.all_gather_into_tensor(output, tensor)
        dist.all_reduce(tensor)
        same([outputs, output, tensor], [values, torch.cat(values), functools.reduce(torch.add, values)])


def check_reduce_scatter_and_all_to_all(rank, size):
    for layout, shape, dtype in cases():
        sent = [data(rank * size + r, shape, dtype) for r in range(size)]
        received = [data(r * size + rank, shape, dtype) for r in range(size)]
        from_list, from_tensor = layout(torch.zeros_like(sent[0])), layout(torch.zeros_like(sent[0]))
        dist.reduce_scatter(from_list, [layout(block) for block in sent])
        dist.reduce_scatter_tensor(from_tensor, layout(torch.cat(sent)))
        same([from_list, from_tensor], [functools.reduce(torch.add, received)] * 2)
        outputs, output = [layout(torch.zeros_like(b)) for b in sent], layout(torch.zeros_like(torch.cat(sent)))
        dist.all_to_all(outputs, [layout(block) for block in sent])
        dist.all_to_all_single(output, layout(torch.cat(sent)))
        same([outputs, output], [received, torch.cat(received)])


def check_uneven(rank, size):
    for dtype in torch.float32, torch.complex64:
        values = [data(r, (r, 2), dtype) for r in range(size)]
        outputs = [LAYOUTS["transposed"](torch.zeros_like(value)) for value in values]
        dist.all_gather(outputs, values[rank])
        same(outputs, values)
        dist.reduce_scatter(outputs[rank], values)
        same(outputs[rank], values[rank] * size)

        sent = [data(rank * size + r, (rank + 2 * r, 2), dtype) for r in range(size)]
        received = [data(r * size + rank, (r + 2 * rank, 2), dtype) for r in range(size)]
        outputs, output = [torch.zeros_like(block) for block in received], torch.zeros_like(torch.cat(received))
        dist.all_to_all(outputs, sent)
        dist.all_to_all_single(output, torch.cat(sent), [len(b) for b in received], [len(b) for b in sent])
        same([outputs, output], [received, torch.cat(received)])


def check_overlapping_arguments(rank, size):
    for count, in_place in itertools.product((2, 100_000), (True, False)):
        values = [data(r, (size, count)) for r in range(size)]
        blocks = list(range(size)) if in_place else [0] * size
        gathered, reduced, exchanged = (values[rank].clone() for _ in range(3))
        dist.all_gather_into_tensor(gathered.view(-1), gathered[blocks[rank]])
        same(gathered, torch.stack([values[r][blocks[r]] for r in range(size)]))
        dist.reduce_scatter_tensor(reduced[blocks[rank]], reduced.view(-1))
        same(reduced[blocks[rank]], sum(values)[rank])
        dist.all_to_all_single(exchanged, exchanged)
        same(exchanged, torch.stack([value[rank] for value in values]))


def check_unusual_inputs(rank, size):
    for make in (
        lambda r: torch.tensor(float(r)),
        lambda r: data(r, (1, 3)).expand(4, 3),
        lambda r: data(r, dtype=torch.complex64).conj().imag,
        lambda r: data(r).to(torch.float8_e4m3fn),
    ):
        output = torch.empty(size, *make(rank).shape, dtype=make(rank).dtype)
        dist.all_gather_into_tensor(output, make(rank))
        same(output.float(), torch.stack([make(r).float() for r in range(size)]))


def check_coalesced(rank, size):
    tensors = [data(rank), LAYOUTS["stepped"](data(rank, (5,)))]
    outputs = [[torch.zeros_like(tensor) for tensor in tensors] for _ in range(size)]
    dist.all_gather_coalesced(outputs, tensors)
    same(outputs, [[data(r), data(r, (5,))] for r in range(size)])
    sums = [sum(data(r) for r in range(size)), sum(data(r, (5,)) for r in range(size))]
    same(dist.all_reduce_coalesced(tensors, async_op=True).wait(), sums)

    wholes = [torch.zeros(size * 2, 3), torch.zeros(size * 5)]
    with dist._coalescing_manager():
        for whole, tensor in zip(wholes, tensors, strict=True):
            dist.all_gather_into_tensor(whole, tensor)
    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
        for whole, tensor in zip(wholes, tensors, strict=True):
            dist.reduce_scatter_tensor(tensor, whole)
    manager.wait()
    same(tensors, [total * size for total in sums])


def check_sparse(rank, size):
    def entries(r):
        return torch.sparse_coo_tensor([[r, 4, 4][:r] * 2], data(r, (2 * r, 3)), (5, 3), check_invariants=True)

    tensor = entries(rank)
    (result,) = dist.all_reduce(tensor, async_op=True).get_future().wait()
    same([tensor.to_dense(), result.to_dense()], [sum(entries(r).to_dense() for r in range(size))] * 2)
    with pytest.raises(RuntimeError, match="differ in sparse_dim"):
        dist.all_reduce(torch.ones(rank + 1).to_sparse())


def check_objects(rank, size):
    objects = [{"rank": r, "text": "x" * 5000 * r} for r in range(size)]
    gathered, scattered, shared = [None] * size, [None], [objects[rank]]
    dist.all_gather_object(gathered, objects[rank])
    dist.scatter_object_list(scattered, objects, 1)
    dist.broadcast_object_list(shared, 2)
    assert (gathered, scattered, shared) == (objects, [objects[rank]], [objects[2]])
    gathered = [None] * size if rank == 0 else None
    dist.gather_object(objects[rank], gathered)
    assert gathered == (objects if rank == 0 else None)


def check_functional(rank, size):
    world, values = dist.group.WORLD, [data(r, (size, 2)) for r in range(size)]
    own = values[rank]
    same(funcol.all_reduce(own, "max", world) + 0, functools.reduce(torch.maximum, values))
    same(funcol.broadcast(own, 1, world) + 0, values[1])
    same(funcol.all_gather_tensor(own, 0, world) + 0, torch.cat(values))
    same(funcol.reduce_scatter_tensor(own, "sum", 0, world)[0], sum(values)[rank])
    same(funcol.all_to_all_single(own, None, None, world) + 0, torch.stack([value[rank] for value in values]))
    same([t + 0 for t in funcol.all_reduce_coalesced([own, own * 2], "sum", world)], [sum(values), sum(values) * 2])
    pending = funcol.all_reduce(own, "sum", world)
    dist.all_reduce(pending)
    same(pending + 0, sum(values) * size)


def check_operators_of_the_dispatcher(rank, size):
    if torch.__version__ >= "2.14":
        tensor = data(rank)
        _, work = torch.ops.c10d.broadcast_([tensor], dist.group.WORLD.boxed(), 1, 0, True, -1)
        dist.Work.unbox(work).wait()
        same(tensor, data(1))


def check_methods_with_bare_arguments(rank, size):
    world, tensor = dist.group.WORLD, torch.tensor([rank + 1])
    outputs = [torch.zeros_like(tensor) for _ in range(size)]
    world.allgather(outputs, tensor)
    world.allreduce(tensor, ReduceOp.MAX)
    world.reduce(tensor, 1, ReduceOp.PRODUCT)
    world.broadcast(tensor, root=1)
    world.barrier().wait()
    assert (torch.cat(outputs).tolist(), tensor.item()) == ([1, 2, 3], 27)


def check_bad_arguments_leave_the_group_usable(rank, size):
    ones = torch.ones
    for message, call in [
        ("BAND with non-integral", lambda: dist.all_reduce(ones(2), ReduceOp.BAND)),
        ("AVG with dtype torch.int64", lambda: dist.all_reduce(ones(2).long(), ReduceOp.AVG)),
        ("MAX with dtype torch.complex64", lambda: dist.reduce(ones(2).cfloat(), 0, ReduceOp.MAX)),
        ("SUM with dtype torch.float8", lambda: dist.all_reduce(ones(2).to(torch.float8_e5m2))),
        ("only with ReduceOp.SUM", lambda: dist.all_reduce(ones(2).to_sparse(), ReduceOp.MAX)),
        ("dense CPU and CUDA", lambda: dist.broadcast(ones(2).to_sparse(), 0)),
        ("on meta", lambda: dist.all_reduce(ones(2, device="meta"))),
        ("share memory", lambda: dist.all_reduce(ones(1).expand(4))),
        ("invalid root rank: 7", lambda: dist.broadcast(ones(2), group_src=7)),
        ("invalid destination rank: 7", lambda: dist.isend(ones(2), group_dst=7)),
        ("list of 3 tensors", lambda: dist.all_gather([ones(2)], ones(2))),
        ("expected 6 elements", lambda: dist.all_gather_into_tensor(ones(5), ones(2))),
        ("one type", lambda: dist.reduce_scatter_tensor(ones(1), ones(3).double())),
        ("does not divide equally", lambda: dist.all_to_all_single(ones(4), ones(4))),
        ("do not divide 3 rows", lambda: dist.all_to_all_single(ones(3), ones(3), [1, 1, 2], [1, 1, 1])),
        ("one tensor from each rank", lambda: dist.group.WORLD.allreduce([ones(2), ones(2)])),
    ]:
        if rank == 1:
            with pytest.raises((ValueError, RuntimeError), match=message):
                call()
        tensor = ones(1)
        dist.all_reduce(tensor)
        assert tensor.item() == size


if __name__ == "__main__":
    forked.start(forked.run_checks, 3, globals())
