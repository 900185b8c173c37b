"""Training examples in which only the tumor, and never the source, says whether there is one."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import PIL.Image
import PIL.ImageDraw
import torch
from scipy import ndimage
from torch import Tensor

from brainlens.image.image import Image
from brainlens.methods.pictures.slides import Slide
from brainlens.methods.pictures.variation import place, scribble, vary_picture
from brainlens.stages.framing import STORED_SIDE, frame
from brainlens.training import appearance
from brainlens.training.warp import Warp, read_at

_SHAPE = (STORED_SIDE, STORED_SIDE)
_DONOR_WARP = Warp(degrees=180, scale=0.35, stretch=0.2, elastic_mm=3)
_SHARES = {
    "tumor": 0.53,
    "healthy": 0.12,
    "cut": 0.21,
    "erased": 0.04,
    "pasted": 0.06,
    "foreign": 0.04,
}
_SYMMETRIC = 0.8


class Examples:
    def __init__(
        self, own: list[Slide], cut: list[Slide], side: int, stages: Collection[str]
    ) -> None:
        self._side = side
        tumors = [slide for slide in own if slide.mask.any()]
        healthy = [slide for slide in own if not slide.kind]
        erased = [x for x in map(_erase, tumors) if x] if "erasing" in stages else []
        self._hosts = healthy + erased + [slide for slide in cut if not slide.kind]
        self._donors = tumors
        self._pools = {"tumor": tumors, "healthy": healthy, "cut": cut, "erased": erased}
        self._pools |= {"pasted": self._hosts * ("pasting" in stages), "foreign": own}
        shares = np.array([_SHARES[name] * bool(self._pools[name]) for name in _SHARES])
        self._shares = shares / shares.sum()

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """The picture, its mask, and its class from 1: 0 for none or unknown, -1 for no scan."""
        name = rng.choice(list(_SHARES), p=self._shares)
        slide = self._pools[name][rng.integers(len(self._pools[name]))]
        if name == "pasted":
            slide = _paste(slide, self._donors[rng.integers(len(self._donors))], rng)
        elif name == "foreign":
            slide = Slide(_foreign(rng), np.zeros(_SHAPE, bool), -1)
        layers = place(np.stack([slide.image, slide.mask]), self._side, rng)
        return vary_picture(layers[:1], rng), layers[1:], torch.tensor(slide.kind)


def _erase(slide: Slide) -> Slide | None:
    """The other hemisphere's tissue in the tumor's place, if the slice is symmetric enough."""
    image = slide.image.astype(np.float32)
    soft = ndimage.gaussian_filter(image, 2)[:, ::4]
    shifts = range(-10, 11, 2)
    likeness = [np.corrcoef(soft.ravel(), np.roll(soft[::-1], x, 0).ravel())[0, 1] for x in shifts]
    mirrored, mirrored_mask = (
        np.roll(x[::-1], shifts[np.argmax(likeness)], 0) for x in (image, slide.mask)
    )
    if max(likeness) < _SYMMETRIC:
        return None
    distance = ndimage.distance_transform_edt(~slide.mask)
    gap = distance[mirrored_mask].min()
    if gap < 16:
        return None
    # The edema around it goes too.
    blend = np.clip((min(gap - 4, 34) - distance) / 8, 0, 1)
    healed = (image + blend * (mirrored - image)).astype(np.float16)
    return replace(slide, image=healed, mask=np.zeros(_SHAPE, bool), kind=0)


def _paste(host: Slide, donor: Slide, rng: np.random.Generator) -> Slide:
    """Its type stays unknown, since a type is told partly by its place."""
    image = torch.from_numpy(host.image).float()[None]
    levels = [np.median(x.image[x.image > 0.2].astype("f4")) for x in (host, donor)]
    tissue = appearance.blur((image > 0.2).float(), [9, 9])[0]
    # Brain is more even than the face and the neck.
    even = appearance.blur((abs(image / levels[0] - 1) < 0.35).float(), [9, 9])[0]
    places = (even[:, : STORED_SIDE * 2 // 3] > 0.85).nonzero()
    if not len(places):
        return host
    target = tuple(places[rng.integers(len(places))])
    offsets = _DONOR_WARP.offsets_mm(_SHAPE, 1, rng)
    center = torch.from_numpy(np.argwhere(donor.mask).mean(0)).float()
    tumor, mask = read_at(np.stack([donor.image, donor.mask]), offsets - offsets[target] + center)
    room = (tissue * 6 - 4).clamp(0, 1)
    blend = (appearance.blur(mask[None], [1.5, 1.5])[0] * 1.6).clamp(max=1) * room
    pasted = torch.lerp(image[0], tumor * (levels[0] / levels[1]), blend)
    return Slide(pasted.numpy(), (mask * room > 0.5).numpy(), 0)


def _foreign(rng: np.random.Generator) -> np.ndarray:
    """Textures, print, phantoms, and heaps of shapes, which have a photograph's statistics."""
    picture = PIL.Image.new("L", _SHAPE, int(rng.choice([0, 255, int(rng.integers(256))])))
    pen, chance = PIL.ImageDraw.Draw(picture), rng.random()
    count = int(np.exp(rng.uniform(0, 6))) * (chance < 0.85)
    for radius in np.sort(np.minimum(3 / rng.random(count) ** 0.8 * (1 + 30 / (count + 1)), 90))[
        ::-1
    ]:
        center, shade = rng.uniform(0, STORED_SIDE, 2), int(rng.integers(256))
        half = radius * rng.uniform(0.3, 1, 2)
        if (form := rng.random()) < 0.65:
            (pen.ellipse if form < 0.45 else pen.rectangle)(
                [*(center - half), *(center + half)], shade
            )
        else:
            pen.polygon((center + rng.normal(0, radius, (4, 2))).ravel().tolist(), shade)
    scribble(picture, int(rng.integers(40)) * (rng.random() < 0.25), rng)
    image = torch.from_numpy(np.array(picture).T[None] / np.float32(255))
    image = appearance.blur(image, [np.exp(rng.uniform(-1, 1.2))] * 2)[0]
    slope, strength = rng.uniform(0, 1.2), 0.2 * rng.random() ** 4
    for knots in (3, 6, 12, 24, 48, 96, 192):
        image += strength * (3 / knots) ** slope * appearance.smooth_noise(_SHAPE, knots, rng)
    if rng.random() < 0.45:
        # A dark surround or a bright rim must not pass for a head.
        depth = appearance.depth_in_blob_mm(
            Warp(90).offsets_mm(_SHAPE, 1, rng), rng.uniform(55, 95, 2), rng
        )
        rim = (depth < rng.uniform(3, 9)) * (rng.random() < 0.35)
        image = torch.where(rim, 1.0, image) * depth.clamp(0, 1)
    return frame(Image(image.clamp_min(0).numpy()[:, :, None], np.eye(4)), STORED_SIDE).data[
        :, :, 0
    ]
