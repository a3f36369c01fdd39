"""The built-in transformer as one would write it for PyTorch, with fused attention and norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx import ModelProto, TensorProto, numpy_helper

from benchmarks.transformer_model import Sizes


def load(torch: Any, model: ModelProto, sizes: Sizes, device: str) -> Callable[..., Any]:
    """The weights are the ONNX model's, which lists them in the order of their use."""
    functional = torch.nn.functional
    words, kinds, places, *rest = (
        torch.tensor(numpy_helper.to_array(tensor), device=device)
        for tensor in model.graph.initializer
        if tensor.dims and tensor.data_type == TensorProto.FLOAT
    )
    weights = (w.T.contiguous() if w.ndim == 2 else w for w in rest)
    first_norm, *pairs = zip(weights, weights, strict=True)  # each with its bias
    layers = list(zip(*[iter(pairs)] * 8, strict=True))

    def norm(x: Any, parameters: tuple[Any, Any]) -> Any:
        return functional.layer_norm(x, (sizes.hidden,), *parameters, eps=1e-12)

    def heads(x: Any, parameters: tuple[Any, Any]) -> Any:
        return functional.linear(x, *parameters).unflatten(2, (sizes.heads, -1)).transpose(1, 2)

    @torch.inference_mode()
    def encode(input_ids: Any, attention_mask: Any, token_type_ids: Any, *past: Any) -> list[Any]:
        x = functional.embedding(input_ids, words) + functional.embedding(token_type_ids, kinds)
        end = attention_mask.shape[1]
        x = norm(x + places[end - x.shape[1] : end], first_norm)
        mask = ((1 - attention_mask) * torch.finfo(x.dtype).min)[:, None, None, :]
        present: list[Any] = []
        for *projections, merge, attention_norm, widen, narrow, last_norm in layers:
            queries, *memory = (heads(x, p) for p in projections)
            if past:
                pairs = zip(past[len(present) :], memory, strict=False)
                present += (memory := [torch.cat(pair, 2) for pair in pairs])
            mixed = functional.scaled_dot_product_attention(queries, *memory, mask)
            merged = functional.linear(mixed.transpose(1, 2).flatten(2), *merge)
            x = norm(x + merged, attention_norm)
            wide = functional.gelu(functional.linear(x, *widen))
            x = norm(x + functional.linear(wide, *narrow), last_norm)
        return [x, *present]

    return encode
