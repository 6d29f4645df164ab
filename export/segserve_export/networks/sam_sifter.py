"""Drops a decoder call's unwanted masks where they were made, so that only the others leave a GPU."""

import torch
from torch import Tensor, nn

from segserve.masks.crops import UNIT_STEPS
from segserve.runtime.choice import Wish
from segserve.runtime.sifting import DECODED, SIFTED, sieve
from segserve_export.units import GraphSource, torch_graph


class Sifter(nn.Module):
    """It has no weights. Its choice is that of `Wish.choices`, which the host applies again to what is left."""

    def forward(self, logits: Tensor, confidence: Tensor, unsure: Tensor, sieve: Tensor) -> tuple[Tensor, ...]:
        """The decoder's outputs and a `sieve` -> (K,) indices into its 4P masks, those masks, and its other outputs."""
        prompts, count, max_unsure, min_confidence, max_iou = sieve.unbind()
        slots, numbers = torch.arange(4.0), torch.arange(logits.shape[0], dtype=torch.float32)[:, None]
        ranks = (_beaten(confidence, slots) * (slots > 0)).sum(2)
        is_plain = (unsure <= max_unsure)[:, None]
        ranks = torch.where(is_plain, slots, torch.where(slots > 0, ranks, 3.0))
        chosen = ((ranks < count) & (confidence.clamp(min=0) >= min_confidence) & (numbers < prompts)).flatten()

        masks, places = logits.flatten(0, 1), (4 * numbers + slots).flatten()
        steps = masks.flatten(1).float() - 128
        tight, inside, loose = ((steps >= level).float() for level in (UNIT_STEPS, 0, -UNIT_STEPS))
        quality = confidence.flatten().clamp(0, 1) * tight.sum(1) / loose.sum(1).clamp(min=1)
        shared, areas = inside @ inside.T, inside.sum(1)
        repeats = _beaten(quality, places) * (shared > max_iou * (areas[:, None] + areas - shared)) * chosen
        is_leader = repeats.sum(1) == 0
        kept = chosen & ((repeats * is_leader).sum(1) == 0)
        indices = torch.nonzero(kept | (places == 0))[:, 0]  # never none: servers mishandle empty tensors
        return indices.int(), masks.index_select(0, indices), confidence.clone(), unsure.clone()


def _beaten(scores: Tensor, places: Tensor) -> Tensor:
    """(..., N, N) 1 where the column's score beats the row's. Among equals the earlier wins."""
    own, other = scores[..., None], scores[..., None, :]
    return ((other > own) | ((other == own) & (places < places[:, None]))).float()


def sifter_graph(side: int) -> GraphSource:
    """For masks with this side."""
    decoded = torch.zeros(2, 4, side, side, dtype=torch.uint8), torch.zeros(2, 4), torch.zeros(2)
    example = dict(zip(DECODED, decoded, strict=True)) | {"sieve": torch.from_numpy(sieve(Wish(""), 2))}
    return torch_graph(Sifter(), example, SIFTED, {name: {0: "prompts"} for name in DECODED}, DECODED)
