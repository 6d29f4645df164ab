"""SAM's decoder on one of this process's engines: whole, in its sparse pieces, or followed by its sifter."""

import asyncio
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from segserve.runtime.choice import Wish
from segserve.runtime.engines import Engine, engine_name
from segserve.runtime.manifest import ModelInfo
from segserve.runtime.profiles import COMMON_TOKEN_COUNTS, padded, some_prompts
from segserve.runtime.sifting import SIFTER, as_decoded, feeding_sifter, sieve
from segserve.runtime.sparse import SparseDecoder

SPARSE_PROMPT_BATCH = 4  # shares the reading of the weights

Decode = Callable[[Mapping[str, Any], Wish], dict[str, np.ndarray]]


class Decoder:
    """A click runs on all cores, for the lowest latency. Other calls get a core each, for the highest throughput."""

    def __init__(self, engine: Engine, folder: Path, info: ModelInfo) -> None:
        sparse = engine.sparse and "reader" in info.pieces
        self.engine_name, self._family = engine_name(engine, info), info.family
        # Some trace in Python while the others are in the engine. More than that only queue for the interpreter.
        self.callers = math.ceil(engine.streams * (1.5 if sparse else 1))
        self.prompt_batch = SPARSE_PROMPT_BATCH if sparse else engine.prompt_batch
        load = _in_pieces if sparse else _sifted if engine.sifts and SIFTER in info.pieces else _whole
        self._click, self._bulk = load(engine, folder, info)
        self._click_thread = ThreadPoolExecutor(1, "click")
        self._bulk_threads = ThreadPoolExecutor(self.callers, "decoder")

    async def decode(self, inputs: Mapping[str, Any], click: bool, wish: Wish) -> dict[str, np.ndarray]:
        threads, decode = (self._click_thread, self._click) if click else (self._bulk_threads, self._bulk)
        return await asyncio.get_running_loop().run_in_executor(threads, decode, inputs, wish)

    async def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """All four masks of any number of prompts, in the calls that serving would make: for the self-check."""
        count, size = len(inputs["labels"]), self.prompt_batch
        chunks = [some_prompts(inputs, np.arange(count)[start : start + size]) for start in range(0, count, size)]
        outputs = await asyncio.gather(*(self.decode(chunk, count == 1, Wish(self._family)) for chunk in chunks))
        return {key: np.concatenate([chunk[key] for chunk in outputs])[:count] for key in outputs[0]}


def _whole(engine: Engine, folder: Path, info: ModelInfo) -> tuple[Decode, Decode]:
    session, size = engine.load(folder, info, {}), engine.prompt_batch
    fixed = {
        tokens: engine.load(folder, info, {"prompts": size, "tokens": tokens}, parallel=True)
        for tokens in COMMON_TOKEN_COUNTS
        if engine.streams > 1
    }
    return (
        lambda inputs, _: session(inputs),
        lambda inputs, _: fixed.get(inputs["labels"].shape[1], session)(padded(inputs, size)),
    )


def _sifted(engine: Engine, folder: Path, info: ModelInfo) -> tuple[Decode, Decode]:
    sifter = engine.load(folder, info.pieces[SIFTER], {})

    def then_sift(decode: Decode) -> Decode:
        return lambda inputs, wish: as_decoded(
            sifter(decode(inputs, wish) | {"sieve": sieve(wish, len(inputs["labels"]))})
        )

    click, bulk = _whole(engine, folder, feeding_sifter(info))
    return then_sift(click), then_sift(bulk)


def _in_pieces(engine: Engine, folder: Path, info: ModelInfo) -> tuple[Decode, Decode]:
    def load(parallel: bool) -> SparseDecoder:
        reader, painter = (engine.load(folder, info.pieces[name], {}, parallel) for name in ("reader", "painter"))
        return SparseDecoder(reader, painter, math.isqrt(int(info.inputs["pixels"].shape[1])))

    click = load(parallel=False)
    return click, load(parallel=True) if engine.streams > 1 else click
