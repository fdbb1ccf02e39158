"""Pictures and texts of many kinds, on which a model is checked and calibrated."""

from importlib.resources import files

from PIL import Image


def pictures() -> list[Image.Image]:
    names = sorted(one.name for one in files(__name__).iterdir() if one.name.endswith(".jpg"))
    return list(map(picture, names))


def picture(name: str = "astronaut.jpg") -> Image.Image:
    with (files(__name__) / name).open("rb") as file:
        return Image.open(file).convert("RGB")


def texts() -> list[str]:
    return (files(__name__) / "texts.txt").read_text().splitlines()
