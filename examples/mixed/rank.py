#!/usr/bin/env python3
"""This is rank 2 of a job whose other ranks are rank.go and c/rank.c. The script build says how to run it."""

import numpy

import sluice

GO_RANK, C_RANK = 0, 1


@sluice.task(name="scaled sum")
def scaled_sum(numbers: sluice.Region, scale: float) -> float:
    return scale * float(numpy.asarray(numbers).sum())


with sluice.init() as rt:
    numbers = numpy.array([100.0, 200.0, 300.0])
    inbox = rt.alloc(3, numpy.float64)
    inboxes = rt.world.all_gather_value(inbox)

    copied = rt.copy(inboxes[GO_RANK], numbers)
    rt.world.all_reduce(numbers, numbers, sluice.Op.SUM, after=copied).wait()
    print("Python received {:g} {:g} {:g}, and its totals are {:g} {:g} {:g}".format(*numpy.asarray(inbox), *numbers))

    from_go, from_c = (scaled_sum.spawn(rt, rank, inboxes[rank], 10).result() for rank in (GO_RANK, C_RANK))
    print(f"Python asked for ten times a sum: Go says {from_go:g}, and C says {from_c:g}")
