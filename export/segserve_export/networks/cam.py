"""A ResNet classifier, with the class activation map of its top class."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import ResNetForImageClassification

from segserve_export.checkpoints import load_pretrained, source_name, weights_hash
from segserve_export.networks.layers import Normalise
from segserve_export.units import Unit, image_cases, image_graph

SIZE_WH = (224, 224)


class ClassActivation(nn.Module):
    """(B, 224, 224, 3) uint8 -> the top class's map (B, 7, 7) and its probability (B, 1)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.normalise, self.resnet, self.classifier = Normalise(), model.resnet, model.classifier[-1]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.resnet(self.normalise(image)).last_hidden_state
        probability, top = self.classifier(features.mean((2, 3))).softmax(1).max(1, keepdim=True)
        heat = nn.functional.embedding(top, self.classifier.weight) @ features.flatten(2)
        return heat[:, 0].unflatten(1, features.shape[2:]), probability


def cam_units(source: str) -> Iterator[Unit]:
    model = load_pretrained(source, {"resnet": ResNetForImageClassification.from_pretrained})

    def original(image: Tensor) -> dict[str, Tensor]:
        stock = model(Normalise()(image), output_hidden_states=True)
        probability, top = stock.logits.softmax(1).max(1, keepdim=True)
        heat = torch.einsum("bc,bchw->bhw", model.classifier[-1].weight[top[:, 0]], stock.hidden_states[-1])
        return {"heat": heat, "probability": probability}

    graphs = {"cam": image_graph(ClassActivation(model), SIZE_WH, ["heat", "probability"])}
    yield Unit(graphs, source_name(source), weights_hash(model), "resnet", image_cases(original, SIZE_WH))
