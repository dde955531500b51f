"""Export a decoder of transformers with its cache of keys and values, for generating text.

The program takes `input_ids`, of shape (1, n), and `cache_position`, the n consecutive positions of
those tokens. It returns the logits of the last token, of shape (1, 1, vocabulary). Its weights keep
transformers' names, so `tw.Model(weights=...)` takes any checkpoint of the same model.
"""

from typing import Any

import torch
from transformers import Cache
from transformers.cache_utils import StaticLayer
from transformers.configuration_utils import get_head_shapes


class Layer(StaticLayer):  # type: ignore[no-untyped-call]
    """One layer's cache during a call. It may store a narrower dtype than the model computes in."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, start: torch.Tensor) -> None:
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.cumulative_length = keys, values, start.clone()
        self.device, self.dtype, self.is_initialized = keys.device, keys.dtype, True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        stored = super().update(key_states.to(self.dtype), value_states.to(self.dtype))
        return tuple(each.to(key_states.dtype) for each in stored)


class Decoder(torch.nn.Module):
    """A model with a static cache in buffers, which become the state of a `tw.Model`."""

    def __init__(self, model: Any, capacity: int, cache_dtype: torch.dtype) -> None:
        super().__init__()
        # Adopting the model's children, and not the model, adds no prefix to the weights' names.
        for name, child in model.named_children():
            self.add_module(name, child)
        self.run = model.forward

        config = model.config.get_text_config()
        cache = Cache(layers=[StaticLayer(capacity) for _ in range(config.num_hidden_layers)])
        cache.early_initialization(1, *get_head_shapes(config), cache_dtype, model.device)
        self.depth = len(cache.layers)
        for i, layer in enumerate(cache.layers):
            for name in ("keys", "values"):
                self.register_buffer(f"{name}_{i}", getattr(layer, name), persistent=False)

    def forward(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> Any:
        start = cache_position[0]
        layers: list[Any] = [
            Layer(getattr(self, f"keys_{i}"), getattr(self, f"values_{i}"), start)
            for i in range(self.depth)
        ]
        cache = Cache(layers=layers)
        return self.run(input_ids, cache=cache, use_cache=True, logits_to_keep=1).logits


def export_decoder(
    model: Any, capacity: int, cache_dtype: torch.dtype | None = None
) -> torch.export.ExportedProgram:
    """The cache holds `capacity` tokens, by default in the model's dtype."""
    decoder = Decoder(model.eval(), capacity, cache_dtype or model.dtype).eval()
    example = torch.zeros(1, 3, dtype=torch.int64), torch.arange(3)
    length = torch.export.Dim("length", max=capacity - 1)
    return torch.export.export(decoder, example, dynamic_shapes=[{1: length}, {0: length}])
