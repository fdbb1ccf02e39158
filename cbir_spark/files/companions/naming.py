"""What the names of files and folders say about the parts of a sample."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cbir_spark.files.names import composed
from cbir_spark.imaging.formats import IMAGE_SUFFIXES

_LOSSLESS = re.compile(r"png|gif|bmp|tiff?|p[bgp]m")


def _any_of(anywhere: str, alone: str) -> re.Pattern[str]:
    """Short words count only where no letter adjoins them."""
    return re.compile(rf"(?:{anywhere})s?|(?<![a-z])(?:{alone})s?(?![a-z])")


# The usual words for what goes with a picture, and for the picture itself.
_ANNOTATION = _any_of(
    r"mask|annot(?:ation)?|label|segment(?:ation)?|semantic|instance|panoptic|trimap|matte|depth"
    r"|disparity|ground.?truth|gtfine|gtcoarse|caption|sidecar|metadata|thermal|infrared",
    r"gt|seg|anno?|lbl|target|manual|alpha|ir|nir|b?box|boxe|meta|txt|json|xml|xmp",
)
_PICTURE = _any_of(
    r"leftimg8bit|image|photo|picture|frame|jpe?g|original|input",
    r"img|im|pic|rgb|raw|data|src|h[rq]",
)
_LESSER = re.compile(r"(?<![a-z])l[rq](?![a-z])")  # A folder of the inputs for super-resolution.
# What follows this describes the image, as in a.jpg.json. Google Takeout describes a(1).jpg in
# a.jpg(1).json, or in a.jpg.supplemental-metadata(1).json.
_AFTER_AN_IMAGE = re.compile(rf"\.(?:{IMAGE_SUFFIXES.pattern})(?=\.|\(\d+\)\.)")
_COPY_NUMBER = re.compile(r"\(\d+\)(?=\.)")
_BEFORE_A_WORD = re.compile(r"(?<=.)[-_. ](?=.)|(?<=[^-_. ])(?=mask)")
_SPLIT, _FEW_LETTERS = re.compile(r"train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|[0-9]"), 4
_OUTER_WORDS = re.compile(r"\A[a-z]+[-_ ]?(?=.)"), re.compile(r"(?<=.)[-_ ][a-z][a-z0-9]*\Z")


class Name(NamedTuple):
    """A file's name in lower case, as a key that its sample shares and the rest."""

    key: str
    rest: str  # Without an image's own ending, so that a.jpg and a.png both have none.
    is_image: bool
    is_lossless: bool
    image_named: str  # The whole name of an image that it repeats, as a.jpg.json does.

    @classmethod
    def of(cls, file_name: str, has_no_ending: bool = False) -> "Name":
        """Parse a name. With `has_no_ending` it is taken for an image's, as in a table."""
        name = composed(file_name).casefold()
        stem, _, ending = name.rpartition(".") if "." in name[1:] else (name, "", "")
        is_image = has_no_ending or bool(IMAGE_SUFFIXES.fullmatch(ending))
        kind, own = (is_image, bool(_LOSSLESS.fullmatch(ending))), stem if is_image else name
        if inner := _AFTER_AN_IMAGE.search(name):
            number = "".join(_COPY_NUMBER.findall(name, inner.end())[:1])
            key, rest = name[: inner.start()] + number, _COPY_NUMBER.sub("", own[inner.end() :])
            return cls(key, rest, *kind, key + inner[0])
        return cls(stem, own[len(stem) :], *kind, "")

    def cut(self, length: int) -> "Name":
        """Return the name with a shorter key."""
        return self._replace(key=self.key[:length], rest=self.key[length:] + self.rest)

    def shorter_keys(self, any_word: bool) -> Iterator[tuple[str, str]]:
        """Yield each key and rest that dropping words leaves, as of a_mask.png or gt_a.txt."""
        for gap in reversed(list(_BEFORE_A_WORD.finditer(self.key))):
            if any_word or names_an_annotation(self.key[gap.end() :]):
                yield self.cut(gap.start())[:2]
        if word := _ANNOTATION.match(self.key):
            yield self.key[word.end() :].lstrip("-_ "), f"{word[0]}*{self.rest}"

    def clues(self) -> list[str]:
        """Return what a loosely named annotation shares with its image: whole, then less its end.

        That is the name's numbers, or else its words but for those of a role.
        """
        if numbers := [str(int(one)) for one in re.findall(r"[0-9]+", self.key)]:
            return list(filter(None, ["_".join(numbers), "_".join(numbers[:-1])]))
        return [bare(self.key) or self.key]

    def numbers(self) -> set[str]:
        """Return the key without a word at either end: image_7 and 7_sat both go with 7_mask."""
        keys = {pattern.sub("", self.key) for pattern in _OUTER_WORDS}
        return {key for key in keys if any(map(str.isdigit, key))}


@lru_cache(maxsize=4096)
def names_an_annotation(name: str) -> bool:
    return bool(_ANNOTATION.search(name.casefold()))


def holds_annotations(folder_name: str) -> bool:
    return names_an_annotation(folder_name) or bool(_LESSER.search(folder_name.casefold()))


@lru_cache(maxsize=4096)
def is_for_annotations(name: str) -> bool:
    """Say whether a name says little else, as labelsTr does and mask_detector does not."""
    return holds_annotations(name) and len(_SPLIT.sub("", bare(name))) <= _FEW_LETTERS


def is_for_pictures(name: str) -> bool:
    """Say the same of a name for pictures or for a split, such as JPEGImages or train2017."""
    has_word = _PICTURE.search(name.casefold()) or not _SPLIT.sub("", name.casefold())
    return bool(has_word) and len(_SPLIT.sub("", bare(name))) <= _FEW_LETTERS


def are_paired(pictures: str, annotations: str) -> bool:
    """Say whether two folders' names differ only in their roles, as x_images and x_masks do."""
    return bare(pictures) == bare(annotations)


def bare(folder_name: str) -> str:
    """Return a folder's name without the words for a role."""
    return re.sub(
        r"[\W_]", "", _PICTURE.sub("", _ANNOTATION.sub("", _LESSER.sub("", folder_name.casefold())))
    )


def role_of(folder_name: str) -> str:
    """Return what a folder holds, which is the same for trainannot and valannot."""
    name = folder_name.casefold()
    return " ".join(_ANNOTATION.findall(name)) or name
