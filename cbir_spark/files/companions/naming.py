"""Read what the names of files and folders say about the parts of a sample."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cbir_spark.files.names import composed
from cbir_spark.imaging.formats import IMAGE_SUFFIXES

_LOSSLESS = re.compile(r"png|gif|bmp|tiff?|p[bgp]m")
LOSSLESS_NAME = re.compile(rf"\.(?:{_LOSSLESS.pattern})\Z", re.IGNORECASE)


def _any_of(anywhere: str, alone: str) -> re.Pattern[str]:
    """Compile a pattern for the words, which "unlabelled" does not match.

    Those that stand `alone` are short, and count only where no letter adjoins them.
    """
    return re.compile(rf"(?<!un)(?:{anywhere})s?|(?<![a-z])(?:{alone})s?(?![a-z])")


# The usual words for what goes with a picture, and for the picture itself.
_ANNOTATION = _any_of(
    r"mask|annot(?:ation)?|label|segment(?:ation)?|semantic|instance|panoptic|trimap|matte|depth"
    r"|disparity|ground.?truth|gtfine|gtcoarse|caption|sidecar|metadata|thermal|infrared",
    r"gt|seg|anno?|lbl|target|manual|alpha|ir|nir|b?box|boxe|meta|txt|json|xml|xmp",
)
_PICTURE = _any_of(
    r"leftimg8bit|image|photo|picture|frame|jpe?g|original|input",
    r"img|im|pic|rgb|raw|data|src",
)
# The first half of a pair, by the word for the second. Sizes show most pairs under any names, but
# not those of a few files, nor that a shrunken copy is wanted as one half.
_OPPOSITES = {"B": "A", "right": "left", "low": "high", "lr": "hr", "lq": "hq", "after": "before"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# What follows this describes the image, as in a.jpg.json. Google Takeout describes a(1).jpg in
# a.jpg(1).json, or in a.jpg.supplemental-metadata(1).json.
_AFTER_AN_IMAGE = re.compile(rf"\.(?:{IMAGE_SUFFIXES.pattern})(?=\.|\(\d+\)\.)")
_COPY_NUMBER = re.compile(r"\(\d+\)(?=\.)")
_BEFORE_A_WORD = re.compile(r"(?<=.)[-_. ](?=.)|(?<=[^-_. ])(?=mask)")
_SPLIT, _FEW_LETTERS = re.compile(r"train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|[0-9]"), 4
_NAMING_FOLDERS = 3  # So many folders above a file may name it, as in gtFine/train/city.
_UNCUT_LETTERS = 40  # Google Takeout cuts the name of a sidecar a few letters later.
_OUTER_WORDS = re.compile(r"\A[a-z]+[-_ ]?(?=.)"), re.compile(r"(?<=.)[-_ ][a-z][a-z0-9]*\Z")


class Name(NamedTuple):
    """This splits a file's lower-case name into a key that its sample shares, and the rest."""

    key: str
    rest: str  # It lacks an image's own ending, so a.jpg and a.png both have none.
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

    @property
    def may_annotate(self) -> bool:
        """Say whether the format suits an annotation, as that of a JPEG photo does not."""
        return self.is_lossless or not self.is_image

    def is_sidecar_of(self, image: "Name") -> bool:
        return self.key == image.key and not self.is_image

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

    def loose_clues(self, as_image: bool = False) -> list[str]:
        """Return what a loosely named annotation shares with its image.

        That is the name's numbers, or else its words but for those of a role. Either name may have
        one more number anywhere, as case_1_0000.png has beside case_1.png, or any more before the
        other's only number, as cam0_box_2d_0101.npy has beside rgb_0101.png.
        """
        numbers = numbers_in(self.key)
        whole = "_".join(numbers) or topic(self.key) or self.key
        fewer = [numbers[:place] + numbers[place + 1 :] for place in range(len(numbers))]
        abridged = sorted({"_".join(some) for some in (*fewer, numbers[1:][-1:]) if some})
        # The marks keep two abridged names from matching each other, as a video's frames would.
        own, theirs = "<>" if as_image else "><"
        return [f"/{whole}", f"/{theirs}{whole}", *(f"/{own}{one}" for one in abridged)]

    @property
    def beginning(self) -> str:
        """The clue that a.color.png shares with a.pose.txt, and a long name with a cut one."""
        return f".{self.key.partition('.')[0][:_UNCUT_LETTERS]}"

    def clues_as_image(self) -> set[str]:
        """Return every text by which another file may refer to this image."""
        return {self.key, self.beginning, *self.numbers(), *self.loose_clues(as_image=True)}

    def clues_as_part(self) -> set[str]:
        """Return every text by which this file may refer to an image."""
        shorter = (key for key, _ in self.shorter_keys(True))
        return {self.key, self.beginning, first_of_pair(self.key), *shorter, *self.loose_clues()}

    def numbers(self) -> set[str]:
        """Return the key without a word at either end: image_7 and 7_sat both go with 7_mask."""
        keys = {pattern.sub("", self.key) for pattern in _OUTER_WORDS}
        return {key for key in keys if any(map(str.isdigit, key))}


def numbers_in(key: str) -> list[str]:
    """Return the numbers in a key, without their leading zeros."""
    return [one.lstrip("0") or "0" for one in re.findall(r"[0-9]+", key)]


def serial_number(key: str) -> str:
    """Return a key's last number, if any. A short one gives way to a longer, as in 0101_v2."""
    return "".join(numbers_in(" ".join(re.findall(r"[0-9]{3,}", key)) or key)[-1:])


def is_numbered(key: str) -> bool:
    """Say whether a key has a number besides the one that a second download gets, as in a (1)."""
    return bool(numbers_in(_COPY_NUMBER.sub("", f"{key}.")))


@lru_cache(maxsize=4096)
def names_an_annotation(name: str) -> bool:
    return bool(_ANNOTATION.search(name.casefold()))


@lru_cache(maxsize=4096)
def is_for_annotations(name: str) -> bool:
    """Say whether a name says little else, as labelsTr does and mask_detector does not."""
    return names_an_annotation(name) and len(_SPLIT.sub("", topic(name))) <= _FEW_LETTERS


def lies_among_annotations(folder: str) -> bool:
    return any(map(is_for_annotations, folder.split("/")[-_NAMING_FOLDERS:]))


@lru_cache(maxsize=4096)
def is_for_pictures(name: str) -> bool:
    """Say the same of a name for pictures or for a split, such as JPEGImages or train2017."""
    has_word = _PICTURE.search(name.casefold()) or not _SPLIT.sub("", name.casefold())
    return bool(has_word) and len(_SPLIT.sub("", topic(name))) <= _FEW_LETTERS


@lru_cache(maxsize=4096)
def are_opposites(second: str, first: str) -> bool:
    """Say whether two folders are named as the halves of pairs, as trainB and trainA are."""
    own, theirs = _words(second), _words(first)
    return any(_OPPOSITES.get(word) in theirs - own for word in own - theirs)


def _words(name: str) -> set[str]:
    """Return the words in lower case. A lone letter keeps its case, since a and b name anything."""
    return {word.lower() if word[1:] else word for word in _WORD.findall(name)}


def first_of_pair(key: str) -> str:
    """Return the key of a pair's first half, such as 1_left for 1_right, or else the key itself."""
    return _WORD.sub(lambda word: _OPPOSITES.get(word[0], word[0]), key)


@lru_cache(maxsize=4096)
def topic(name: str) -> str:
    """Return a name without the words for a role, so that x_images and x_masks both give x."""
    without_roles = _PICTURE.sub("", _ANNOTATION.sub("", first_of_pair(name.casefold())))
    return re.sub(r"[\W_]", "", without_roles)


def role_of(folder_name: str) -> str:
    """Return what a folder holds, which is the same for trainannot and valannot."""
    name = folder_name.casefold()
    return " ".join(_ANNOTATION.findall(name)) or name
