"""Reading NIfTI, MGZ, NRRD and MHA files, and writing NIfTI."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError

from brainlens.errors import InputError
from brainlens.image.image import Image

NIBABEL_SUFFIXES = (".nii.gz", ".nii", ".mgz", ".mgh", ".hdr", ".img")
ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
MAX_VOLUME_VOXELS = 300_000_000
MAX_SERIES_VOXELS = 1_000_000_000

_NIFTI_2_BYTES = 540
_MM_PER_UNIT = {"meter": 1000, "micron": 0.001}
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    OverflowError,
    KeyError,
    zlib.error,
    isal_zlib.error,
    ImageFileError,
    HeaderDataError,
    WrapStructError,
)


def read_volumes(path: Path) -> list[Image]:
    """Every 3-D volume in the file, in RAS millimetres."""
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    with _naming_damage(str(path)):
        if path.name.lower().endswith(ITK_SUFFIXES):
            return _read_itk(path)
        if not path.name.lower().endswith(".nii.gz"):
            return from_nibabel(nibabel.load(path, mmap=False), str(path))
        # isal inflates three times as fast as the zlib that nibabel would use.
        with igzip.open(path) as stream:
            is_second = nibabel.Nifti2Header.may_contain_header(stream.read(_NIFTI_2_BYTES))
            stream.seek(0)
            kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
            volumes = from_nibabel(kind.from_stream(stream), str(path))
            stream.read(2**20)  # The checksum is tested only at the end of the stream.
        return volumes


def only_volume(volumes: list[Image], name: str) -> Image:
    if len(volumes) > 1:
        raise InputError(
            f"{name} has {len(volumes)} volumes on its fourth axis, and one is needed."
        )
    return volumes[0]


def from_nibabel(source: Any, name: str) -> list[Image]:
    if not isinstance(source, SpatialImage):
        raise InputError(f"{name} holds surface data, not a volume.")
    check_size(source.shape, name)
    header: Any = source.header
    affine = source.affine
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    coded = is_nifti and (header["sform_code"] or header["qform_code"])
    if affine is None or (isinstance(header, nibabel.AnalyzeHeader) and not coded):
        raise _unoriented(name)
    if is_nifti:
        both = header["sform_code"] and header["qform_code"]
        if both and np.linalg.det(header.get_sform()) * np.linalg.det(header.get_qform()) < 0:
            raise InputError(
                f"{name} has a qform and an sform that disagree on left and right. "
                "Convert it again from DICOM, or clear the wrong one."
            )
        scale = _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1)
        # Some programs write "metres" over values that are plainly millimetres.
        if 0.01 < scale * voxel_sizes(affine).min() < 100:
            affine = np.diag([scale, scale, scale, 1]) @ affine
    with _naming_damage(name):
        return _split(np.asanyarray(source.dataobj), affine, name)


def check_size(shape: tuple[int, ...], name: str) -> None:
    sizes = [int(size) for size in shape]
    if math.prod(sizes[:3]) > MAX_VOLUME_VOXELS or math.prod(sizes) > MAX_SERIES_VOXELS:
        raise InputError(
            f"{name} claims {' × '.join(map(str, sizes))} voxels. The limit is "
            f"{MAX_VOLUME_VOXELS:,} in a volume and {MAX_SERIES_VOXELS:,} in a series."
        )


def nifti_gz_bytes(image: Image, description: str = "") -> bytes:
    """The same image always gives the same bytes."""
    nifti = to_nibabel(image)
    nifti.header["descrip"] = description
    return igzip.compress(nifti.to_bytes(), compresslevel=1, mtime=0)


def nifti_description(path: Path) -> str:
    source: Any = nibabel.load(path)
    return source.header["descrip"].item().decode(errors="replace")


def to_nibabel(image: Image) -> nibabel.Nifti1Image:
    nifti = nibabel.Nifti1Image(image.data, image.affine)
    nifti.set_qform(image.affine, "scanner")
    nifti.set_sform(image.affine, "scanner")
    nifti.header.set_xyzt_units("mm")
    return nifti


def _unoriented(name: str) -> InputError:
    return InputError(
        f"{name} does not say how it is oriented, so left cannot be told from right. "
        "Convert it again from DICOM, or put its orientation in its header."
    )


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = " ".join(str(error).rsplit("ERROR:", 1)[-1].split())
        raise InputError(
            f"{name} cannot be read; it may be cut short or damaged: {cause}"
        ) from error


def _read_itk(path: Path) -> list[Image]:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    ndim, components = reader.GetDimension(), reader.GetNumberOfComponents()
    check_size((*reader.GetSize(), components), str(path))
    if ndim < 3:
        raise InputError(f"{path} has {ndim} axes, and a volume needs 3.")
    if path.suffix.lower() in (".nrrd", ".nhdr") and not reader.HasMetaDataKey("NRRD_space"):
        raise _unoriented(str(path))
    axes = np.reshape(reader.GetDirection(), (ndim, ndim)) * reader.GetSpacing()
    affine = _LPS_TO_RAS @ from_matvec(axes[:3, :3], reader.GetOrigin()[:3])
    data = SimpleITK.GetArrayFromImage(reader.Execute()).T
    return _split(np.moveaxis(data, 0, -1) if components > 1 else data, affine, str(path))


def _split(data: np.ndarray, affine: np.ndarray, name: str) -> list[Image]:
    if data.dtype.kind not in "biuf":
        raise InputError(f"{name} holds colour or complex values, not one intensity a voxel.")
    if not data.size:
        raise InputError(f"{name} has no voxels.")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{name} has a broken header: its voxels have no size or direction.")
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    data = data.reshape((*(*data.shape, 1, 1)[:3], -1), order="F")
    return [Image(volume, np.array(affine, float)) for volume in np.moveaxis(data, 3, 0)]
