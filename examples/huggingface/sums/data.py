"""Sums such as `7+5=12`, with a token for each character."""

import torch

ALPHABET = "0123456789+="
LENGTH = len("7+5=12")
_ANSWER = len("12")
_NOT_SCORED = -100


def examples():
    rows = []
    for a in range(10):
        for b in range(10):
            tokens = torch.tensor([ALPHABET.index(each) for each in f"{a}+{b}={a + b:02}"])
            labels = tokens.clone()
            labels[:-_ANSWER] = _NOT_SCORED
            rows.append({"input_ids": tokens, "labels": labels})
    return rows
