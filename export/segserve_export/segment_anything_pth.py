"""Reads the original `segment-anything` checkpoints into `transformers.SamModel`."""

import re
from pathlib import Path
from typing import Any

from transformers import SamConfig, SamModel

from segserve.errors import ModelError
from segserve_export.checkpoints import load_tensors

# Encoder width -> heads, and the layers that attend globally. ViT-B, -L and -H.
ENCODERS = {768: (12, [2, 5, 8, 11]), 1024: (16, [5, 11, 17, 23]), 1280: (16, [7, 15, 23, 31])}
RENAMES = [
    (r"^image_encoder", "vision_encoder"),
    (r"\.blocks\.", ".layers."),
    (r"patch_embed\.proj", "patch_embed.projection"),
    (r"\.norm(\d)", r".layer_norm\1"),
    (r"norm_final_attn", "layer_norm_final_attn"),
    (r"pe_layer\.positional_encoding_gaussian_matrix", "shared_embedding.positional_embedding"),
    (r"point_embeddings", "point_embed"),
]
# The members of torch Sequentials and ModuleLists, by position.
SEQUENCES = {
    r"(neck\.)": {0: "conv1", 1: "layer_norm1", 2: "conv2", 3: "layer_norm2"},
    r"(mask_)downscaling\.": {
        0: "embed.conv1",
        1: "embed.layer_norm1",
        3: "embed.conv2",
        4: "embed.layer_norm2",
        6: "embed.conv3",
    },
    r"(\.)output_upscaling\.": {0: "upscale_conv1", 1: "upscale_layer_norm", 3: "upscale_conv2"},
    r"(mlps\.\d\.|head\.)layers\.": {0: "proj_in", 1: "layers.0", 2: "proj_out"},
}


def transformers_key(key: str) -> str:
    for pattern, replacement in RENAMES:
        key = re.sub(pattern, replacement, key)
    for prefix, names in SEQUENCES.items():
        if match := re.search(prefix + r"(\d)", key):
            key = key.replace(match[0], match[1] + names.get(int(match[2]), match[2]))
    return key


def load_segment_anything(path: Path) -> Any:
    tensors = load_tensors(path)
    if not isinstance(tensors, dict) or "image_encoder.pos_embed" not in tensors:
        advice = "for SAM 2.1, give a name such as facebook/sam2.1-hiera-large, or its folder"
        raise ModelError(f"{path} is not a segment-anything checkpoint; {advice}")
    width = tensors["image_encoder.pos_embed"].shape[-1]
    if width not in ENCODERS:
        raise ModelError(f"{path} has an encoder of width {width}, which is not ViT-B, -L or -H")
    heads, global_layers = ENCODERS[width]
    encoder = {
        "hidden_size": width,
        "mlp_dim": 4 * width,
        "num_hidden_layers": global_layers[-1] + 1,
        "num_attention_heads": heads,
        "global_attn_indexes": global_layers,
    }
    model = SamModel(SamConfig(vision_config=encoder, mask_decoder_config={"layer_norm_eps": 1e-5}))
    weights = {transformers_key(key): tensor for key, tensor in tensors.items()}
    try:
        frequencies = weights["prompt_encoder.shared_embedding.positional_embedding"]
        model.load_state_dict(weights | {"shared_image_embedding.positional_embedding": frequencies})
    except (RuntimeError, KeyError) as error:
        raise ModelError(f"{path} does not fit SAM: {error!s:.300}") from None
    return model.eval().requires_grad_(False)
