"""Turn a user's words into what a text tower was trained on."""

import unicodedata

from cbir_spark.errors import CbirError

# In characters. No text tower reads so many, and more are refused before one is loaded.
LONGEST = 1000
_QUOTED = 60


def prompt(words: str) -> str:
    """SigLIP learnt only lower case. A frame such as "a photo of" makes its ranking worse."""
    return " ".join(unicodedata.normalize("NFC", words).lower().split())


def check_length(text: str, tokens: int, most: int) -> None:
    """Refuse a text whose end the model would never see."""
    if tokens > most:
        raise CbirError(
            f"The text that starts {text[:_QUOTED]!r} has {tokens} tokens, and the model reads "
            f"{most}: shorten it."
        )
