"""Keeps the position codes of SAM's prompts in float32."""

from typing import Any

from segserve.runtime.engines.openvino_import import ov

CODES = "position_codes"


def cut_off_position_codes(decoder: Any) -> Any:
    """Make the prompts' position codes an input of the decoder, and return the model that computes them.

    OpenVINO has one precision for a model, and the 8 bits of bfloat16 would move a prompt by whole pixels.
    """
    (sine,) = (node.output(0) for node in decoder.get_ops() if node.get_type_name() == "Sin")
    first_part = ov.Model([sine], [decoder.input("points").get_node()]).clone()
    codes = ov.op.Parameter(ov.Type.f32, sine.get_partial_shape())
    sine.replace(codes.output(0))
    codes.output(0).set_names({CODES})
    decoder.add_parameters([codes])
    return first_part
