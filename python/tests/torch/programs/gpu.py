"""Checks the calls on GPU memory, with the stand-in for the CUDA driver.

A build of torch for CPUs cannot make a CUDA tensor. So the tensors here are CPU tensors whose addresses are on the GPU,
which torch never reads, and the one function that asks a tensor where it is gives the GPU and a stream.
"""

import contextlib
import ctypes
import threading
from datetime import timedelta

import forked
import pytest
import torch
import torch.distributed as dist

from sluice._tensors import tensor_operand
from sluice.torch import _communicator, _futures, _steps

GPU = 1
ALLOC, WRITE, READ, NEW_STREAM, MEMSET, KERNEL, FINISH = 1, 3, 5, 6, 8, 10, 11


def app(action, stream=0, address=0, size=0, value=0, data=None):
    """Acts as the application's own CUDA code would. See standin_app in the stand-in's control.h."""
    request = (ctypes.c_uint64 * 5)(stream, address, 0, size, value)
    assert ctypes.CDLL("libcuda.so.1").standin_app(GPU, action, request, data) == 0
    return request[4]


def on_gpu(values):
    address = app(ALLOC, size=len(values))
    app(WRITE, address=address, size=len(values), data=bytes(values))
    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), len(values))
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def read(tensor):
    data = ctypes.create_string_buffer(len(tensor))
    app(READ, address=tensor.data_ptr(), size=len(tensor), data=data)
    return list(data.raw)


def check_callbacks_run_with_the_tensors_gpu_current():
    class OnGPU(torch.Tensor):
        is_cuda, device = True, torch.device("cuda", GPU)

    current, attached = threading.local(), threading.Event()

    @contextlib.contextmanager
    def device(index):
        current.gpu = index
        yield

    torch.cuda.device, _futures.Future.__init__ = device, lambda self, devices: torch._C.Future.__init__(self, [])
    seen = _futures.start(attached.wait, [OnGPU()], ended=False).then(lambda _: current.gpu)
    attached.set()
    assert seen.wait() == GPU


def main(rank, size, url):
    torch.cuda.device_count = lambda: 2
    forked.init(rank, size, url)
    assert dist.group.WORLD.communicator.runtime.gpus() == [0, 1], "a rank must be able to use any GPU"
    stream = app(NEW_STREAM)

    def gpu_operand(tensor):
        operand = tensor_operand(tensor)
        operand.gpu, operand.stream = GPU, stream
        return operand

    _steps.tensor_operand = _communicator.tensor_operand = gpu_operand
    _steps._buffer_for = lambda tensors: on_gpu([0] * sum(tensor.numel() for tensor in tensors))

    for step, expected in (1, [3, 3, 3, 3]), (2, [3, rank + 1, 3, rank + 1]):
        tensor, outputs = on_gpu([0] * 4), [on_gpu([0] * 4) for _ in range(size)]
        kernel = app(KERNEL, stream)
        app(MEMSET, stream, tensor.data_ptr(), size=4, value=rank + 1)
        dist.all_reduce(tensor[::step], async_op=True)
        work = dist.all_gather(outputs, tensor, async_op=True)
        with pytest.raises(TimeoutError):
            work.wait(timedelta(milliseconds=50))
        app(FINISH, value=kernel)
        work.wait()
        assert read(tensor) == read(outputs[rank]) == expected
    empty = torch.empty(0, dtype=torch.uint8)  # Its address is 0, also on a GPU.
    dist.all_reduce(empty)
    received = on_gpu([0, 0]) if rank == 1 else empty
    dist.all_to_all_single(received, on_gpu([rank + 1]), [rank, rank], [0, 1])
    assert rank == 0 or read(received) == [1, 2]
    check_callbacks_run_with_the_tensors_gpu_current()
    dist.destroy_process_group()


if __name__ == "__main__":
    forked.start(main, 2)
