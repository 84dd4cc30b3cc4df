"""torch's reduction operators in Sluice's terms."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import sluice

from ._steps import Steps
from ._tensors import FLOATS, INTEGERS

_COMPLEX = frozenset({torch.complex32, torch.complex64, torch.complex128})
_Op = sluice.Op

# A complex tensor is reduced as pairs of real numbers, and a tensor of bools as bytes that are 0 or 1.
_RULES = {
    "SUM": (_Op.SUM, FLOATS | INTEGERS | _COMPLEX, _Op.MAX),
    "PRODUCT": (_Op.PRODUCT, FLOATS | INTEGERS, _Op.MIN),
    "MIN": (_Op.MIN, FLOATS | INTEGERS, _Op.MIN),
    "MAX": (_Op.MAX, FLOATS | INTEGERS, _Op.MAX),
    "AVG": (_Op.AVERAGE, FLOATS | _COMPLEX, None),
    "PREMUL_SUM": (_Op.SUM, FLOATS | _COMPLEX, None),
    "BAND": (_Op.AND, INTEGERS, _Op.AND),
    "BOR": (_Op.OR, INTEGERS, _Op.OR),
    "BXOR": (_Op.XOR, INTEGERS, _Op.XOR),
}
_OPERATORS = {
    (ReduceOp.RedOpType.__members__[name].value, dtype): operator
    for name, (on_numbers, dtypes, on_bools) in _RULES.items()
    for dtype, operator in [*((dtype, on_numbers) for dtype in dtypes), (torch.bool, on_bools)]
    if operator is not None
}
_PREMUL_SUM = ReduceOp.PREMUL_SUM.value
_DIRECT = {key: op for key, op in _OPERATORS.items() if key[0] != _PREMUL_SUM and key[1] in FLOATS | INTEGERS}


def direct_operator(op: ReduceOp, tensor: Tensor) -> sluice.Op | None:
    """Returns Sluice's operator if it can reduce the tensor as it is."""
    if type(tensor) is Tensor and tensor.layout is torch.strided and tensor.is_contiguous():
        return _DIRECT.get((int(op.op), tensor.dtype))  # type: ignore[attr-defined]
    return None


class Reduction:
    """An operator that has been checked against the type of the tensors that it combines."""

    __slots__ = ("factor", "operator")

    def __init__(self, op: ReduceOp, dtype: torch.dtype) -> None:
        kind = op.op  # type: ignore[attr-defined]
        code = int(kind)
        operator = _OPERATORS.get((code, dtype))
        if operator is None:
            reason = "non-integral dtype" if kind.name in ("BAND", "BOR", "BXOR") else "dtype"
            raise RuntimeError(f"Cannot use ReduceOp.{kind.name} with {reason} {dtype}")
        self.operator = operator
        self.factor: float | Tensor | None = op.__getstate__()[1] if code == _PREMUL_SUM else None  # type: ignore[index]

    def source(self, steps: Steps, tensor: Tensor) -> Tensor:
        """Returns what this rank contributes, given a tensor that steps has read. It leaves that tensor as it is."""
        if self.factor is None:
            return tensor
        scaled = tensor.new_empty(tensor.numel())
        scaled[:] = self.factor.detach().reshape(()) if isinstance(self.factor, Tensor) else self.factor
        steps.local(steps.runtime.reduce, scaled, tensor.view(-1), _Op.PRODUCT)
        return scaled.view(tensor.shape)
