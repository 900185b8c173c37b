"""Data sets of scans that only their file names describe: plain folders, BraTS and BIDS."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.io.label_names import discover_labels
from brainlens.io.listing import Entry, Table, list_cases
from brainlens.io.sequences import SEQUENCES, sequence_from_name
from brainlens.io.series import image_files, plain_name
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES, read_volumes

_MASK_WORD = re.compile(r"(^|[ ._-])(d?seg(mentation)?|ma?sk|labels?|roi|gt|truth)$", re.I)
_IMAGE_WORD = re.compile(r"[ ._-](image|img|scan|vol(ume)?)$", re.I)
_BREAK = re.compile(r"[ ._-]")
_VISIT = re.compile(r"sub-[a-zA-Z0-9]+(_ses-[a-zA-Z0-9]+)?")
_UNNAMED = "scan"
_CASES_TO_SEE_GRIDS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _File:
    case: str
    channel: str | None  # None for a mask.
    path: Path


def open_folders(root: Path, table: Table | None, wanted: Sequence[str] = ()) -> Dataset | None:
    """None if no layout fits. `wanted` are a model's channels, to be taken in place of all."""
    files = list(_plain(root)) or list(_bids(root)) or list(_case_folders(root))
    found: dict[str, dict[str | None, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        found[file.case][file.channel].append(file.path)
    labelled = [case for case in found.values() if None in case]
    if not labelled:
        return None
    channels = _channels(root, labelled, wanted)
    if not wanted and (unused := {x for case in labelled for x in case if x} - {*channels}):
        log.warning("Left out, as rare or off the masks' voxels: %s", ", ".join(sorted(unused)))
    twice = [
        f"{name} has {' and '.join(path.name for path in case[channel])}"
        for name, case in found.items()
        for channel in (*channels, None)
        if len(case.get(channel, ())) > 1
    ]
    if twice:
        raise InputError("A case takes one mask and one file a sequence, but " + "; ".join(twice))
    entries, splits = {}, any("split" in row for row in (table or {}).values())
    for name, case in sorted(found.items()):
        if None in case or case.keys() >= {*channels}:
            # A file that is lacking gets a path, so that the check names it with the other faults.
            images = [case.get(x, [root / f"the {x} of {name}"])[0] for x in channels]
            entries[name] = Entry(images, case[None][0] if None in case else None)
    cases, unlabelled = list_cases(root, entries, table, only_listed=splits)
    labels = discover_labels(root, [case.mask for case in cases if case.mask], channels)
    relabelling = {value: value for value in labels.values()}
    return Dataset(root, channels, labels, cases, _licence(root), {}, relabelling, unlabelled)


def _volumes(folder: Path) -> list[Path]:
    suffixes = (*NIBABEL_SUFFIXES, *ITK_SUFFIXES)
    return [path for path in image_files(folder) if path.name.lower().endswith(suffixes)]


def _plain(root: Path) -> Iterator[_File]:
    """`images/` and `labels/`, matched by name."""
    folders = {path.name.lower(): path for path in root.glob("*/")}
    images, masks = (
        [path for name in names if name in folders for path in _volumes(folders[name])]
        for names in (("images", "imagestr", "imagests"), ("labels", "labelstr", "masks"))
    )
    if not images or not masks:
        return

    def stem(path: Path) -> str:
        name = "_".join([*path.relative_to(root).parts[1:-1], plain_name(path)])
        return _IMAGE_WORD.sub("", name)

    def mask_stem(path: Path) -> str:
        name = stem(path).removesuffix(".seg")
        return _IMAGE_WORD.sub("", _MASK_WORD.sub("", name)) or name

    stems, cases = list(map(stem, images)), list(map(mask_stem, masks))
    endings = _channel_endings(stems, {*cases})

    def parts(name: str) -> tuple[str, str]:
        return next((x for x in _cuts(name) if x[1] in endings), (name, ""))

    sequences = {sequence_from_name(name) for name in cases}
    only = (sequences.pop() if len(sequences) == 1 else None) or _UNNAMED
    for name, path in zip(stems, images, strict=True):
        case, word = parts(name)
        named = f"channel {int(word)}" if word.isdecimal() else sequence_from_name(word) or word
        yield _File(case, named or only, path)
    yield from (_File(parts(x)[0], None, path) for x, path in zip(cases, masks, strict=True))


def _cuts(name: str) -> list[tuple[str, str]]:
    """Each way to cut a name in two between words, the longest ending first."""
    return [(name[: x.start()], name[x.end() :]) for x in _BREAK.finditer(name, 1)]


def _channel_endings(stems: list[str], masked: set[str]) -> set[str]:
    """What follows the case in the scans' names. It is nothing where masks share those names."""
    bare = masked - {*stems}
    counts = Counter(word for name in stems for case, word in _cuts(name) if case in bare)
    endings = {word for word, count in counts.items() if 2 * count >= len(bare)}
    # A mask may be named for the one of several sequences that it was drawn on.
    last = [cut for name in stems for cut in _cuts(name)[-1:] if sequence_from_name(cut[1])]
    several = len({case for case, _ in last}) < len(last)
    return endings | {word for _, word in last if several}


def _case_folders(root: Path) -> Iterator[_File]:
    """A folder for each case with its sequences and its mask, as in BraTS."""
    paths = _volumes(root)
    folders = {path.parent for path in paths}
    names = Counter(folder.name for folder in folders)
    words = Counter(plain_name(path).removeprefix(path.parent.name) for path in paths)
    for path in (path for path in paths if path.parent != root):
        folder, word = path.parent, plain_name(path).removeprefix(path.parent.name)
        case = folder.name if names[folder.name] == 1 else "_".join(folder.relative_to(root).parts)
        if _MASK_WORD.search(word):
            yield _File(case, None, path)
        else:
            # A word that only one case has may be a patient's name, and would go on the card.
            shared = word.strip("._- ") * (words[word] > 1)
            yield _File(case, sequence_from_name(word) or shared or _UNNAMED, path)


def _bids(root: Path) -> Iterator[_File]:
    """`root` is a BIDS data set, or the one of its derivatives that has the masks."""
    whole = root.resolve().parents[1] if root.resolve().parent.name == "derivatives" else root
    source = root if whole != root else root / "derivatives"
    kinds: dict[tuple[str, str], list[_File]] = defaultdict(list)
    for path in _volumes(source):
        name, first = plain_name(path), path.relative_to(source).parts[0]
        if (visit := _VISIT.match(name)) and _MASK_WORD.search(name):
            pipeline = "" if first.startswith("sub-") else first
            kind = re.sub(r"_run-\d+", "", name[visit.end() :])
            kinds[pipeline, kind].append(_File(visit[0], None, path))
    # Preprocessing leaves brain masks, which are seldom what is to be learnt.
    kinds = {key: x for key, x in kinds.items() if "-brain_" not in key[1]} or kinds
    if len(kinds) > 1:
        raise InputError(
            f"{source} has several kinds of mask: "
            f"{', '.join(str(Path(pipeline, '*' + kind)) for pipeline, kind in kinds)}. "
            "Give a folder in derivatives that has only one."
        )
    for masks in kinds.values():
        yield from masks
        for subject in sorted([*whole.glob("sub-*/"), *whole.glob("rawdata/sub-*/")]):
            for path in _volumes(subject):
                name = plain_name(path)
                if (visit := _VISIT.match(name)) and (sequence := _bids_sequence(path)):
                    yield _File(visit[0], sequence, path)


def _bids_sequence(path: Path) -> str | None:
    """The suffix decides, but only the other entities tell of a contrast agent."""
    name = plain_name(path)
    suffix = name.rpartition("_")[2]
    if "_part-phase" in name or "mask" in suffix or _MASK_WORD.search(name):
        return None
    sequence = sequence_from_name(suffix) or (suffix if path.parent.name == "anat" else None)
    return "T1c" if sequence == "T1" and sequence_from_name(name) == "T1c" else sequence


def _channels(
    root: Path, labelled: list[dict[str | None, list[Path]]], wanted: Sequence[str]
) -> list[str]:
    """Those that at least half the labelled cases have, on the voxels of their masks."""
    counts = Counter(channel for case in labelled for channel in case if channel)
    common = [channel for channel, count in counts.items() if 2 * count >= len(labelled)]
    common.sort(key=lambda x: (SEQUENCES.index(x) if x in SEQUENCES else len(SEQUENCES), x))
    if not common:
        example = labelled[0][None][0]
        raise InputError(f"{root}: no scans match the masks, such as {example.name}, by name.")
    asked = [x for x in common if x in {*wanted, *map(sequence_from_name, wanted)}]
    if asked or len(common) == 1:
        return asked or common
    fitting = set()
    for case in labelled[:_CASES_TO_SEE_GRIDS]:
        with suppress(InputError):
            grid = read_volumes(case[None][0])[0].canonical().grid
            scans = {x: read_volumes(case[x][0]) for x in common if x in case}
            fitting |= {
                x for x, (one, *_) in scans.items() if grid.is_window_of(one.canonical().grid)
            }
    return [channel for channel in common if channel in fitting] or common


def _licence(root: Path) -> str:
    path = root / "dataset_description.json"
    try:
        return str(json.loads(path.read_bytes()).get("License") or "not stated")
    except (FileNotFoundError, ValueError, AttributeError):
        return "not stated"
