"""One Triton server, as a `Runtime`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import InferInput, aio
from tritonclient.utils import InferenceServerException

from segserve.errors import SegserveError, Unavailable
from segserve.runtime.manifest import ModelInfo, check_sam_pairs
from segserve.runtime.protocol import SamMask, SamRequest
from segserve.runtime.triton import wire

log = logging.getLogger(__name__)

PROBE_TIMEOUT_S = 5
CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),  # gRPC's own grows to two minutes
    ("grpc.enable_http_proxy", 0),  # photos for a pod next door must not follow HTTP_PROXY
]


class Replica:
    def __init__(self, address: str, timeout_s: float) -> None:
        self.address, self._timeout_s = address, timeout_s
        self.healthy, self.fault, self.jobs = False, "not asked yet", 0
        self.models: dict[str, ModelInfo] = {}
        self.description: dict[str, Any] = {}
        self._client = aio.InferenceServerClient(address, channel_args=CHANNEL_OPTIONS)
        self._streams: set[Any] = set()
        self._answered = time.monotonic()

    async def probe(self) -> None:
        """Ask the composite model itself, since Triton's health check stays green when that has died."""
        try:
            header, _ = await self._call({"call": "describe"}, [], PROBE_TIMEOUT_S)
            if header["protocol"] != wire.PROTOCOL:
                raise Unavailable(f"it speaks protocol {header['protocol']}, this gateway {wire.PROTOCOL}")
            self.models = {name: ModelInfo(**spec) for name, spec in header["specs"].items()}
            check_sam_pairs(self.models)
        except SegserveError as error:
            self.mark_down(error)
            if time.monotonic() - self._answered > PROBE_TIMEOUT_S:  # the calls that it still has may hang too
                for stream in self._streams:
                    stream.cancel()
        else:
            if not self.healthy:
                log.info("Triton at %s is ready", self.address)
            self.healthy, self.fault, self.description = True, "", header["description"]
            self._answered = time.monotonic()

    def mark_down(self, error: SegserveError) -> None:
        if self.healthy or self.fault == "not asked yet":
            log.warning("Triton at %s is not answering: %s", self.address, error)
        self.healthy, self.fault = False, str(error)

    async def close(self) -> None:
        await self._client.close()

    async def infer(self, model: str, image: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        _, arrays = await self._call({"call": "infer", "model": model, "outputs": outputs}, [image], self._timeout_s)
        return dict(zip(outputs, arrays, strict=True))

    async def sam(self, request: SamRequest) -> list[SamMask]:
        header = {"call": "sam", **vars(request)}
        arrays = [] if (image := header.pop("image")) is None else [image]
        return wire.masks_from_message(*await self._call(header, arrays, self._timeout_s))

    async def _call(self, header: dict[str, Any], arrays: list[np.ndarray], timeout_s: float) -> wire.Message:
        data = wire.pack(header, arrays)
        tensor = InferInput(wire.REQUEST, list(data.shape), "UINT8").set_data_from_numpy(data)

        async def requests() -> AsyncIterator[dict[str, Any]]:
            yield {"model_name": wire.COMPOSITE, "inputs": [tensor]}

        stream = self._client.stream_infer(requests(), stream_timeout=timeout_s)  # decoupled models only stream
        self._streams.add(stream)
        try:
            ((result, error),) = [response async for response in stream] or [(None, "it sent no reply")]
        except (grpc.RpcError, InferenceServerException) as failure:
            detail = failure.details() if isinstance(failure, grpc.aio.AioRpcError) else str(failure)
            raise Unavailable(str(detail)) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                stream.cancel()  # tells Triton to drop the work
                raise
            raise Unavailable("the call was given up") from None
        finally:
            self._streams.discard(stream)
        if result is None:
            raise Unavailable(str(error))
        header, arrays = wire.unpack(result.as_numpy(wire.REPLY))
        if "error" in header:
            raise SegserveError.from_status(**header["error"])
        return header, arrays
