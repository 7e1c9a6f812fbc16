"""The reference's half of compare_tokens.lua: writes texts, and the ids that Hugging Face's tokenizers gives them.

    compare_tokens.py TOKENIZER_JSON OUTPUT_NPZ
"""
import random
import sys

import numpy as np
from tokenizers import Tokenizer

AWKWARD = [
    "", " ", "\n", "a", " a", "a ", "  two  spaces   three    four ", "tabs\t\tand \t mixed\n\n\n lines \r\n\r\nend\n",
    "I'm sure he'd've said they're, we'll, it's, can't; I'M, IT'S, 'tis, rock'n'roll, ''s, ' s, it’s",
    "naïve café ÅNGSTRÖM e\u0301 straße İstanbul ǅ ª º µ × ÷", "Привет, мир! Ελληνικά עברית العربية हिन्दी ไทย",
    "你好，世界。日本語のテキスト、한국어 １２３", "👩‍👩‍👧 🇳🇿 👍🏽's ❤️ 𝔘𝔫𝔦 \U0010ffff", "3.14 1,000,000 2nd x86_64 ²³ ½ Ⅻ ٣٤'s",
    "a\u00a0b \u00a0 c\u2003\u2003d\u3000e\u2028f\u0085 g \u180e h\u200b i\ufeff j", "\0\x01 \x1c\x1d \x1f\x7f\x0b\x0c x",
    "one<|endoftext|>two <|endoftext|> three<|endoftext|><|endoftext|>", "<|endoftext <|endoftext|", "%s %1 \\Q [a-z]+ $",
    " " * 5000 + "x", "a" * 5001, "=" * 5000, "漢字" * 2000,
    "<|im_start|>user\n12<|im_end|><|im_end|> <|im_", "'ſ 'K 'RE 'Ll 12345678 a1b22c333 \r\r\n \n x!\n\n", "1" * 5000,
]
CHARACTERS = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))


def make_texts(tokenizer):
    chance = random.Random(1)
    short = "".join(text for text in AWKWARD if len(text) < 1000)
    vocabulary_size = tokenizer.get_vocab_size()

    def splice():
        start = chance.randrange(len(short))
        return short[start:start + chance.randint(1, 6)]

    def script():
        start = chance.randrange(chance.choice([0x250, 0x3400, 0x20000]))
        return "".join(chance.choices(CHARACTERS[start:start + 64], k=chance.randint(1, 8)))

    def token():
        return tokenizer.decode([chance.randrange(vocabulary_size)], skip_special_tokens=False)

    mixed = ["".join(make() for make in chance.choices([splice, splice, script, token], k=12)) for _ in range(10000)]
    # The space and the contraction each merge or not by the character's class.
    sweep = [
        "".join(f" {c}'s" for c in CHARACTERS[start:start + 256]) for start in range(0, len(CHARACTERS), 256)
    ]
    return AWKWARD + mixed + sweep


def main(path, output):
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    texts = make_texts(tokenizer)
    encoded = [text.encode() for text in texts]
    ids = [np.array(tokenizer.encode(text).ids, np.int32) for text in texts]
    np.savez(output, texts=np.frombuffer(b"".join(encoded), np.uint8), text_lengths=[len(text) for text in encoded],
             ids=np.concatenate(ids), id_counts=[len(row) for row in ids])


if __name__ == "__main__":
    main(*sys.argv[1:])
