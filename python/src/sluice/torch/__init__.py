"""Sluice for torch.distributed. Importing this package registers the backend "sluice"."""

from ._group import register

__all__ = ["register"]

register()
