"""Which structure a data set's label is, from the names that data sets give them."""

import re
from collections.abc import Collection

WHOLE_TUMOR, TUMOR_CORE, ENHANCING = TUMOR_REGIONS = ("whole_tumor", "tumor_core", "enhancing")
LESION = "lesion"  # Of a stroke.

_SPELLINGS = {
    "gray": "gm|gr[ae]y matter",
    "white": "wm|white matter",
    "csf": "csf",
    "hippocampus_left": "left hippocampus",
    "hippocampus_right": "right hippocampus",
    LESION: "((ischa?emic|stroke) )?lesions?|stroke|infarct(ion)?",
    WHOLE_TUMOR: "(peritumou?ral )?o?edema|ed|snfh|whole tumou?r",
    TUMOR_CORE: "necro(sis|tic).*|ncr|netc?|non ?enhancing.*|tumou?r core",
    ENHANCING: "et|enhancing( tumou?r| tissue)?",
}


def roles_of(labels: dict[str, list[int]]) -> dict[str, list[int]]:
    """The values that make up each structure. The tumor regions lie one within the other."""
    roles: dict[str, list[int]] = {}
    for name, values in labels.items():
        plain = name.lower().replace("-", " ").replace("_", " ")
        for role, spellings in _SPELLINGS.items():
            if re.fullmatch(spellings, plain):
                roles[role] = roles.get(role, []) + values
    inner: list[int] = []
    for region in reversed(TUMOR_REGIONS):
        if region in roles:
            inner = roles[region] = sorted({*inner, *roles[region]})
    return roles


def shown_regions(sequences: Collection[str | None]) -> list[str]:
    """The tumor regions that these sequences can show."""
    edema = "FLAIR" in sequences or "T2" in sequences
    return [WHOLE_TUMOR] * edema + [TUMOR_CORE, ENHANCING] * ("T1c" in sequences)
