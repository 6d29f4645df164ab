"""The OpenAPI document's request bodies. FastAPI cannot derive them, because each route takes two encodings."""

import json
from typing import Any

from fastapi import FastAPI

from segserve.api import PROMPT, Route
from segserve.gateway.bodies import JSON_FIELDS
from segserve.gateway.problems import MEDIA_TYPE, Problem
from segserve.options import Prompt

REFERENCE = "#/components/schemas/{model}"
# A dark square on a light ground.
EXAMPLE_IMAGE = (
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAI0lEQVR42mP8zwAB"
    "TAyDgsHCwMDIwMDwf7C4Z7AxGAdZfAEACZEDf1JKdcAAAAAASUVORK5CYII="
)
EXAMPLE_PROMPTS = [{"points": [[32, 32]], "labels": [1]}, {"box": [16, 16, 48, 48]}]
EXAMPLE_TEXTS = {"prompts": EXAMPLE_PROMPTS, "intrinsics": [525, 525, 319.5, 239.5], "stamp": {"sec": 0, "nanosec": 0}}
FILES = {
    "image": "The photo's file.",
    "depth": "Depth registered to the photo: 16-bit PNG or TIFF (millimetres), or float .npy or TIFF (metres).",
}
ERRORS = {
    401: "The API key is missing or wrong.",
    408: "The upload was too slow.",
    413: "The request or the photo is over a limit.",
    415: "The body is neither multipart nor JSON.",
    422: "A field is missing, unknown or wrong.",
    429: "The queue is full. Wait for `Retry-After`.",
    503: "The models are not answering. Wait for `Retry-After`.",
}


def operation(route: Route) -> dict[str, Any]:
    """What to add to a POST route's entry."""
    fields = route.options.model_json_schema(ref_template=REFERENCE)
    fields.pop("$defs", None)
    example: dict[str, Any] = {"image": EXAMPLE_IMAGE}
    errors = dict(ERRORS)
    if route is PROMPT:
        fields["properties"]["image_id"] = {
            "type": "string",
            "description": "An earlier `image.id`, in place of `image`.",
        }
        example["prompts"] = EXAMPLE_PROMPTS
        errors[404] = "The image of `image_id` is not cached. Send it again."
    else:
        fields["required"] = ["image"]

    def with_files(**encoding: str) -> dict[str, Any]:
        files = {name: {"type": "string", "description": FILES[name], **encoding} for name in route.files}
        return fields | {"properties": files | fields["properties"]}

    form = with_files(format="binary")
    for name in set(JSON_FIELDS) & set(form["properties"]):
        form["properties"][name] = {
            "type": "string",
            "description": f"JSON text. {form['properties'][name].get('description', '')}".strip(),
            "examples": [json.dumps(EXAMPLE_TEXTS[name])],
        }
    content = {
        "multipart/form-data": {"schema": form},
        "application/json": {"schema": with_files(contentEncoding="base64"), "example": example},
    }
    problem = {MEDIA_TYPE: {"schema": {"$ref": REFERENCE.format(model="Problem")}}}
    return {
        "requestBody": {"required": True, "content": content},
        "responses": {str(status): {"description": text, "content": problem} for status, text in errors.items()},
        "security": [{"key": []}, {}],
    }


def add_components(app: FastAPI) -> None:
    """Call this once all routes are added."""
    components = app.openapi()["components"]
    components["schemas"] |= {model.__name__: model.model_json_schema() for model in (Problem, Prompt)}
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
