"""An all-gather through a torch.distributed store, with which the ranks start Sluice."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

_NONCE_BYTES = 16
_WARN_SECONDS = 10.0
_log = logging.getLogger("sluice.torch")


class StoreExchange:
    """Gathers values of equal length from every rank, any number of times.

    The store may hold what earlier exchanges left, even those of processes that were killed halfway: torchrun keeps
    its store when it restarts a job, and its count of restarts can differ between hosts. So rank 0 accepts only offers
    that repeat its latest random challenge, and another rank accepts only a result that has its own random offer.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self._store = PrefixStore("sluice", store)
        self._rank, self._size, self._timeout = rank, size, timeout

    def all_gather(self, own: bytes) -> list[bytes]:
        offer = os.urandom(_NONCE_BYTES) + own
        result = self._collect(offer) if self._rank == 0 else self._take_part(offer)
        return [result[start + _NONCE_BYTES : start + len(offer)] for start in range(0, len(result), len(offer))]

    def _collect(self, own: bytes) -> bytes:
        challenge = own[:_NONCE_BYTES]
        self._set("challenge", challenge)
        offers = {0: own}

        def absent() -> list[int]:
            return [rank for rank in range(self._size) if rank not in offers]

        for _ in self._attempts(lambda: f"ranks {absent()}"):
            for rank in absent():
                answer = self._get(f"offer/{rank}")
                if answer.startswith(challenge):
                    offers[rank] = answer[_NONCE_BYTES:]
            if len(offers) == self._size:
                break
        result = b"".join(offers[rank] for rank in range(self._size))
        self._set("result", result)
        return result

    def _take_part(self, offer: bytes) -> bytes:
        answered = result = b""
        for _ in self._attempts(lambda: "rank 0, which names the absent ranks if it has started"):
            # The challenge is read first. If it belongs to the next exchange, this one's result is there already.
            challenge = self._get("challenge")
            result = self._get("result")
            if offer in result:
                break
            if challenge != answered:
                self._set(f"offer/{self._rank}", challenge + offer)
                answered = challenge
        return result

    def _attempts(self, awaited: Callable[[], str]) -> Iterator[None]:
        """Paces a loop that polls the store, and ends it with an error at the timeout."""
        start, warned = time.monotonic(), self._rank != 0
        while True:
            yield
            waited = time.monotonic() - start
            if waited >= self._timeout:
                raise dist.DistStoreError(
                    f"sluice: rank {self._rank} could not start, after waiting {self._timeout:g} s for {awaited()}; "
                    "every rank must make the same calls of init_process_group and new_group"
                )
            if waited >= _WARN_SECONDS and not warned:
                _log.warning("sluice: rank 0 has waited %.0f s for %s to start", waited, awaited())
                warned = True
            time.sleep(min(0.001 + waited / 10, 0.25))

    def _get(self, key: str) -> bytes:
        return self._store.get(key) if self._store.check([key]) else b""

    def _set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)  # type: ignore[arg-type]  # A store takes bytes too.
