"""Data sets of scans with a `dataset.json`: nnU-Net's layout, and the Decathlon's."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.io.listing import Entry, Table, list_cases


class _Description(BaseModel):
    """Any further entry that maps names to label values is a grouping."""

    model_config = ConfigDict(extra="allow")
    channel_names: dict[int, str] = Field(
        validation_alias=AliasChoices("channel_names", "modality"), min_length=1
    )
    # nnU-Net gives each name its value or its region's values. The Decathlon names each value.
    labels: dict[str, int | list[int] | str]
    file_ending: str = ".nii.gz"
    licence: str = Field("not stated", validation_alias=AliasChoices("licence", "license"))


def open_described(root: Path, table: Table | None) -> Dataset:
    path = root / "dataset.json"
    try:
        described = _Description.model_validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, e['loc']))}: {e['msg']}".removeprefix(": ") for e in error.errors()
        )
        raise InputError(f"{path} is not valid. {problems}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text.") from error
    channels = dict(sorted(described.channel_names.items()))
    entries = _entries(root, described.file_ending, list(channels), table)
    cases, unlabelled = list_cases(root, entries, table, only_listed=True)
    labels = _labels(described.labels, path)
    groupings = {
        name: groups
        for name, groups in (described.model_extra or {}).items()
        if isinstance(groups, dict) and all(isinstance(group, list) for group in groups.values())
    }
    relabelling = {value: value for value in labels.values()}
    sequences, licence = list(channels.values()), described.licence
    return Dataset(root, sequences, labels, cases, licence, groupings, relabelling, unlabelled)


def _entries(root: Path, ending: str, channels: list[int], table: Table | None) -> dict[str, Entry]:
    def names(folder: str, suffix: str) -> list[str]:
        return sorted(p.name.removesuffix(suffix) for p in (root / folder).glob(f"[!.]*{suffix}"))

    masked = names("labelsTr", ending)
    # The Decathlon stacks a case's channels in one file, which has the name of its mask.
    stacked = bool({*masked} & {*names("imagesTr", ending)})
    suffixes = [ending] if stacked else [f"_{channel:04}{ending}" for channel in channels]

    def images(folder: str, name: str) -> list[Path]:
        return [root / folder / f"{name}{suffix}" for suffix in suffixes]

    raw = dict.fromkeys(names("imagesTr", suffixes[0]) if table is None else (), "imagesTr")
    raw |= dict.fromkeys(names("imagesTs", suffixes[0]), "imagesTs")
    entries = {name: Entry(images(folder, name), None) for name, folder in raw.items()}
    for name in (*masked, *(table or ())):
        mask = root / "labelsTr" / f"{name}{ending}"
        if mask.exists() or name not in raw:
            entries[name] = Entry(images("imagesTr", name), mask)
    return entries


def _labels(listed: dict[str, int | list[int] | str], path: Path) -> dict[str, int]:
    """A value that lies in several regions takes the name of the smallest."""
    regions = {}
    for key, entry in listed.items():
        if isinstance(entry, list):
            regions[key] = entry
        elif str(entry).isdecimal():
            regions[key] = [int(entry)]
        else:
            regions[str(entry)] = [int(key) if key.isdecimal() else -1]
    if "ignore" in regions:
        raise InputError(f"{path} has an ignore label. Masks must be labelled throughout.")
    names: dict[int, str] = {}
    for name, values in sorted(regions.items(), key=lambda region: len(region[1])):
        own = [value for value in values if value and value not in names]
        names |= {value: f"{name} {value}" if len(own) > 1 else name for value in own}
    if not names or not all(0 < value < 2**16 for value in names):
        raise InputError(f"{path} needs labels with values from 1 to 65535.")
    return {name: value for value, name in names.items()}
