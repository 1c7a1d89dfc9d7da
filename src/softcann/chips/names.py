"""The names that people use for chips: families, SoC strings and products."""

import difflib
import re
import unicodedata

from softcann.errors import AclnnError

# Patterns for each family's names, as `_squashed` leaves them: SoC strings first, then products.
_SPELLINGS = {
    "910A": r"910(a|pro[ab]|premiuma)?|atlas(training|训练)|300t(pro)?|800(model)?90[01]0",
    "310P": r"310p[1357]?|atlas(inference|推理)|300i(pro|duo)|300v(pro)?|200isoca1",
    "610Lite": r"610lite",
    "910B": r"910b([1-4]|2c|41)?|91093(\d\d)?|910c\d?"
    r"|(300[it]|800[it]|900|a?200t)?a[23](pod|superpod|box\d+)?",
    "950": r"950((pr|dt)(95\w\w)?)?|91095|350(35\w\w)?|a5|950superpod",
    "none": r"none",
}
# Chips that softcann lacks, and what to do about each.
_LACKING = {
    r"310b[1-4]?|(200i(dk)?|500|200i/500)a2": (
        "310B. The nearest is 910A, as CANN's source treats the two alike in the basic operators"
    ),
    r"310|200(dk)?|300i|500(pro)?": (
        "first-generation 310. The nearest is 910A, of the same generation. Atlas 300I Pro and Duo are 310P"
    ),
}
_EXAMPLES = (
    "Atlas 300I Duo",
    "Atlas 300I Pro",
    "Atlas 300T",
    "Atlas 800I A2",
    "Atlas 800T A2",
    "Atlas 900 A3",
)
_FILLER = re.compile(r"huawei|ascend|华为|昇腾|series|products?|card|server|系列|产品|服务器|卡|[\s_()-]")


def _squashed(name: str) -> str:
    """A name in lower case, without brand, filler words or punctuation."""
    return _FILLER.sub("", unicodedata.normalize("NFKC", name).lower())


def _lookup(name: str, patterns: dict[str, str]) -> str | None:
    squashed = _squashed(name)
    for pattern, value in patterns.items():
        if re.fullmatch(rf"(atlas)?({pattern})(training|inference|训练|推理)?", squashed):
            return value
    return None


def family_of(name: str) -> str:
    """The family, such as "910B", of any of a chip's names; or "none"."""
    if name.strip().lower() == "ascend910b":
        raise AclnnError(
            f"Chip {name!r} is ambiguous: as a SoC string it is a first-generation part, but people use it "
            "for Atlas A2. Say '910A' for the first generation, or '910B' for Atlas A2."
        )
    if family := _lookup(name, {pattern: family for family, pattern in _SPELLINGS.items()}):
        return family
    if advice := _lookup(name, _LACKING):
        raise AclnnError(f"softcann lacks chip {name!r}, which is the {advice}.")
    known = {_squashed(each): each for each in (*_SPELLINGS, *_EXAMPLES)}
    nearest = [known[match] for match in difflib.get_close_matches(_squashed(name), known, cutoff=0.7)]
    hint = f" The nearest in spelling: {', '.join(nearest)}." if nearest else ""
    raise AclnnError(
        f"Unknown chip {name!r}.{hint} Choose from {', '.join(_SPELLINGS)}; or give a SoC string, such as "
        "'Ascend910B3', or a product, such as 'Atlas 300I Duo'."
    )
