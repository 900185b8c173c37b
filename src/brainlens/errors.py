"""The errors that brainlens shows to its users."""


class BrainlensError(Exception):
    """Something that the user can fix. The message names the cause."""


class InputError(BrainlensError):
    """A scan, a mask or a data set cannot be read as what it should be."""


class ModelError(BrainlensError):
    """A model folder is missing, damaged or unfit for the job."""


def missing_extra(feature: str, extra: str) -> BrainlensError:
    return BrainlensError(
        f"{feature} needs the {extra} extra. "
        f'In the brainlens source folder, run: pip install ".[{extra}]"'
    )
