"""Random damage to a text file."""

import re

ODD = [
    *(
        "",
        " ",
        "0",
        "-0",
        "-1",
        "1e308",
        "-1e308",
        "1e-320",
        "1e12",
        "nan",
        "inf",
        "1,5",
        "٣",
        "0 0 0",
        "0 0 0 0",
        "1e308 1e308 1e308",
    ),
    *(
        "1e-200 0 0",
        "a",
        "b",
        "c",
        "j",
        "g",
        "world",
        "root",
        "fixed",
        "floating",
        "planar",
        "continuous",
        "utf-16",
        "rot13",
        "idna",
    ),
    *("x" * 5000, "&#0;", "&amp;", "file:///", "package://", "/dev/zero", ".", "\n", "\u202e", "file://%00"),
]


def mutated(text, rng):
    for _ in range(rng.choice((1, 1, 2, 4))):
        pattern = rng.choice(
            [
                r'(?<==")[^"]*',
                r'(?<==")[^"]*',
                r"<[^<>]*/>",
                r"<(joint|link|group) .*?</\1>",
                r' \w+="[^"]*"',
                r"\S+",
                ".",
            ]
        )
        if found := list(re.finditer(pattern, text, re.DOTALL)):
            piece = rng.choice(found)
            new = rng.choice(["", piece[0] * 2, rng.choice(found)[0], rng.choice(ODD), rng.choice(ODD)])
            text = text[: piece.start()] + new + text[piece.end() :]
    return text
