"""Sluice for torch.distributed. Importing this package registers the backend "sluice"."""

from ._group import register
from ._watch import watch

__all__ = ["register", "watch"]

register()
