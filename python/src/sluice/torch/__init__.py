"""Sluice for torch.distributed."""
