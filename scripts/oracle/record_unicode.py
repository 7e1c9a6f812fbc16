"""Writes the classes of characters by which Hugging Face's tokenizers cuts text.

    python3 scripts/oracle/record_unicode.py > examples/lib/unicode.lua
"""
import textwrap

import tokenizers
from tokenizers import Regex, pre_tokenizers

CHARACTERS = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))


def runs(cutter):
    return [piece for piece, _ in cutter.pre_tokenize_str(CHARACTERS)]


def matches(pattern):
    return runs(pre_tokenizers.Split(Regex(pattern + "+"), "removed", invert=True))


CLASSES = {
    "letter": matches(r"\p{L}"),
    "number": matches(r"\p{N}"),
    "space": matches(r"\s"),
    "digit": runs(pre_tokenizers.Digits())[1::2],  # The runs alternate, and the first character is no digit.
}

print(f"-- Written by scripts/oracle/record_unicode.py from tokenizers {tokenizers.__version__}. Do not edit.")
print("-- Code points in hexadecimal. PCRE2's own classes follow whichever version of Unicode it was built with.")
print("return {")
for name, pieces in CLASSES.items():
    ranges = (f"{ord(run[0]):X}" + (f"-{ord(run[-1]):X}" if len(run) > 1 else "") for run in pieces)
    lines = textwrap.indent(textwrap.fill(" ".join(ranges), 113, break_on_hyphens=False), "    ")
    print(f"  {name} = [[\n{lines}]],")
print("}")
