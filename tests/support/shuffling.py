"""Texts for comparing a tokenizer with its oracle."""

import random


def shuffled_texts(texts, count, most_fragments):
    """Return `count` texts, each of which joins fragments of `texts` at random."""
    rng = random.Random(0)

    def fragment():
        text = rng.choice(texts)
        start = rng.randrange(len(text) + 1)
        return text[start : start + rng.randint(1, 12)]

    return [
        "".join(fragment() for _ in range(rng.randint(1, most_fragments))) for _ in range(count)
    ]
