"""The model, made from a configuration."""

from transformers import LlamaConfig, LlamaForCausalLM

from .data import ALPHABET, LENGTH


def new_model():
    config = LlamaConfig(
        vocab_size=len(ALPHABET),
        max_position_embeddings=LENGTH,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=None,
        eos_token_id=None,
    )
    return LlamaForCausalLM(config)
