"""Puts the weights of a BERT encoder into an ONNX graph. Blocks."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rondel.embedding.graph import TYPES, Graph, quantized

# RoBERTa is BERT, except that it counts positions from after its padding token.
_KINDS = ("bert", "roberta", "xlm-roberta")
_WORDS = "embeddings.word_embeddings.weight"


def check(config: Mapping[str, Any]) -> None:
    """Raises `ValueError` for a model that `convert` cannot build."""
    kind = config.get("model_type")
    if kind not in _KINDS:
        raise ValueError(f"it has no ONNX file, and is a {kind!r} model, not one of {', '.join(_KINDS)}")
    for key, usual in (("hidden_act", "gelu"), ("position_embedding_type", "absolute")):
        if config.get(key, usual) != usual:
            raise ValueError(f"it has no ONNX file, and its {key} is {config[key]!r}, not {usual!r}")


def convert(
    config: Mapping[str, Any],
    weights: Mapping[str, NDArray[Any]],
    target: BinaryIO,
    *,
    in_8_bits: bool,
    scorer: bool = False,
) -> None:
    """The graph gives each token's vector, or as a `scorer` one number for a text.

    With `in_8_bits` it takes half the time, and its results depend a little on the rest of a batch.
    """
    model = _Bert(config, weights, in_8_bits=in_8_bits)
    hidden = model.embeddings()
    mask = model.graph.node("Cast", "attention_mask", to=TYPES["int32"])
    for number in range(config["num_hidden_layers"]):
        hidden = model.layer(hidden, mask, f"encoder.layer.{number}")
    model.graph.write(target, model.score(hidden) if scorer else hidden)


class _Bert:
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, NDArray[Any]], *, in_8_bits: bool
    ) -> None:
        self.graph = Graph(dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], "int64"))
        self._config, self._in_8_bits = config, in_8_bits
        self._weights = {
            name.removeprefix("bert.").removeprefix("roberta."): array for name, array in weights.items()
        }

    def embeddings(self) -> str:
        node = self.graph.node
        # The vocabulary is most of a multilingual model, and loses nothing that matters in 8 bits.
        table, scales = quantized(self._tensor(_WORDS), 127)
        words = node("Cast", node("Gather", table, "input_ids"), to=TYPES["float32"])
        words = node("Mul", words, node("Gather", scales[:, None], "input_ids"))
        first = 0 if self._config["model_type"] == "bert" else self._config["pad_token_id"] + 1
        places = self._tensor("embeddings.position_embeddings.weight")[first:]
        positions = node("Slice", places, np.zeros(1, np.int64), node("Shape", "input_ids", start=1))
        types = node("Gather", self._tensor("embeddings.token_type_embeddings.weight"), "token_type_ids")
        return self._normed(node("Add", words, positions), types, "embeddings")

    def layer(self, hidden: str, mask: str, name: str) -> str:
        node, heads = self.graph.node, self._config["num_attention_heads"]
        parts = [self._dense(hidden, f"{name}.attention.self.{part}") for part in ("query", "key", "value")]
        attended = node("com.microsoft.MultiHeadAttention", *parts, "", mask, num_heads=heads)
        attended = self._dense(attended, f"{name}.attention.output.dense")
        hidden = self._normed(attended, hidden, f"{name}.attention.output")
        wide = node("com.microsoft.Gelu", self._dense(hidden, f"{name}.intermediate.dense"))
        return self._normed(self._dense(wide, f"{name}.output.dense"), hidden, f"{name}.output")

    def score(self, hidden: str) -> str:
        first = self.graph.node("Gather", hidden, np.array(0, np.int64), axis=1)
        return self._dense(self.graph.node("Tanh", self._dense(first, "pooler.dense")), "classifier")

    def _dense(self, values: str, name: str) -> str:
        node, weight, bias = self.graph.node, self._tensor(f"{name}.weight"), self._tensor(f"{name}.bias")
        if self._in_8_bits and name.startswith("encoder."):
            # A few tokens have far larger values than the rest. Scaling each by itself halves the error.
            largest = node("ReduceMax", node("Abs", values), np.array([-1], np.int64))
            product = self.graph.product_in_8_bits(node("Div", values, largest), weight)
            return node("Add", node("Mul", product, largest), bias)
        return node("Add", node("MatMul", values, weight.T), bias)

    def _normed(self, values: str, earlier: str, name: str) -> str:
        weight, bias = (self._tensor(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        # onnxruntime's SkipLayerNormalization does both steps, but several times more slowly.
        total = self.graph.node("Add", values, earlier)
        return self.graph.node("LayerNormalization", total, weight, bias, epsilon=epsilon)

    def _tensor(self, name: str) -> NDArray[np.float32]:
        if name not in self._weights:
            raise ValueError(f"its weights lack {name}")
        return np.require(self._weights[name], np.float32, "W")
