"""Scans, DICOM series and data sets made for the tests."""

import csv
import json
import zipfile

import nibabel
import numpy as np
import PIL.Image
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

PATIENT = {"PatientName": "Testperson^Zed", "PatientID": "ID77441", "PatientBirthDate": "19511203"}


def like(image, data):
    return nibabel.Nifti1Image(np.asarray(data, np.float32), image.affine)


def save(path, data, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(data, np.eye(4) if affine is None else affine), path)
    return path


def write_dicom(folder, data, affine, description="t1_mprage", number=1, **tags):
    """One file a slice, in shuffled order and without extensions. Returns them in slice order."""
    folder.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    series, paths = generate_uid(entropy_srcs=[str(folder), str(number)]), []
    for index, name in enumerate(np.random.default_rng(0).permutation(data.shape[2])):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.set_pixel_data(np.ascontiguousarray(data[:, :, index].T, np.uint16), "MONOCHROME2", 16)
        file.update(
            PATIENT
            | {
                "SOPClassUID": MRImageStorage,
                "SOPInstanceUID": f"{series[:50]}.{index + 1}",
                "StudyInstanceUID": "1.2.3.4",
                "SeriesInstanceUID": series,
                "FrameOfReferenceUID": "1.2.3.5",
                "Modality": "MR",
                "ImageType": ["ORIGINAL", "PRIMARY"],
                "SeriesDescription": description,
                "SeriesNumber": number,
                "InstanceNumber": index + 1,
                "PixelSpacing": spacing[1::-1].round(6).tolist(),
                "SliceThickness": round(spacing[2], 6),
                "ImageOrientationPatient": (lps[:3, :2] / spacing[:2]).T.ravel().round(6).tolist(),
                "ImagePositionPatient": (lps @ [0, 0, index, 1])[:3].round(4).tolist(),
            }
            | tags
        )
        paths.append(folder / f"IM{number}_{name:04}")
        file.save_as(paths[-1], enforce_file_format=True)
    return paths


def with_skull(brain):
    """Shells of fluid, bone, marrow and scalp around a stripped brain, and the volume inside."""
    data = np.pad(brain.get_fdata(), 12)
    depth = ndimage.distance_transform_edt(~ndimage.binary_closing(data > 0, iterations=3))
    white = np.percentile(data[data > 0], 85)
    depths, levels = [0, 2, 3, 5, 6, 8, 9, 11, 15, 17], [2, 2, 1, 1, 6, 6, 1, 13, 11, 0]
    head = np.where(data > 0, data, np.interp(depth, depths, levels) * white / 10)
    inside_ml = (depth < 2.5).sum() * np.prod(brain.header.get_zooms()) / 1000
    return like(brain, head), inside_ml


def blobs(rng, shape):
    """A bright ball and a dark one in noisy tissue, labelled 1 and 4."""
    labels = np.zeros(shape, np.uint8)
    places = np.moveaxis(np.indices(shape), 0, -1)
    for value in (1, 4):
        center = rng.uniform(0.25, 0.75, len(shape)) * shape
        labels[np.linalg.norm(places - center, axis=-1) < min(shape) / 5] = value
    image = np.select([labels == 1, labels == 4], [200, 30], 100) + rng.normal(0, 5, shape)
    return image.astype(np.float32), labels


def volume_dataset(root, cases=6, shape=(24, 24, 24), spacing=(1, 1, 1), channels=("T1",)):
    rng, affine = np.random.default_rng(0), np.diag([*spacing, 1.0])
    rows = ["id,patient,split"]
    for number in range(cases):
        image, labels = blobs(rng, shape)
        for channel in range(len(channels)):
            save(root / "imagesTr" / f"c{number}_{channel:04}.nii.gz", image, affine)
        save(root / "labelsTr" / f"c{number}.nii.gz", labels, affine)
        rows.append(f"c{number},p{number},{({0: 'test', 1: 'val'}).get(number, 'train')}")
    (root / "cases.csv").write_text("\n".join(rows) + "\n")
    described = {
        "channel_names": dict(enumerate(channels)),
        "labels": {"background": 0, "bright ball": 1, "dark ball": 4},
        "file_ending": ".nii.gz",
        "balls": {"ball": [1, 4]},
    }
    (root / "dataset.json").write_text(json.dumps(described))
    return root


def picture_dataset(root, cases=12):
    """Pictures with a bright spot, a dark spot or neither."""
    rng = np.random.default_rng(0)
    root.mkdir(exist_ok=True)
    rows = ["id,label,image,mask,split"]
    for number in range(cases):
        label, level = (("bright", 220), ("dark", 30), ("none", 110))[number % 3]
        mask = (blobs(rng, (60, 80))[1] == 4) & (label != "none")
        texture = ndimage.gaussian_filter(rng.normal(0, 20, mask.shape), 1)
        picture = np.where(mask, level, 110) + texture
        picture[:4] = 0
        PIL.Image.fromarray(picture.astype(np.uint8)).save(root / f"{number}.png")
        PIL.Image.fromarray(mask.astype(np.uint8) * 255).save(root / f"{number}_mask.png")
        split = "test" if number < 3 else "train"
        rows.append(f"{number},{label},{number}.png,{number}_mask.png,{split}")
    (root / "cases.csv").write_text("\n".join(rows))
    return root


def glioma_study(brain, tumors=((-28, -25, 22, 16),), cavity=None):
    """Four sequences at 2 mm, painted from a T1, and the true labels.

    Each tumor is (x, y, z, radius) in mm: necrosis in an enhancing ring, with edema around it.
    """
    t1 = ndimage.uniform_filter(brain.get_fdata(), 2)[::2, ::2, ::2]
    t1 /= np.percentile(t1[t1 > 0], 85)
    affine = brain.affine @ np.diag([2, 2, 2, 1])
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(t1.shape), 0, -1))
    inside = ndimage.binary_erosion(t1 > 0.05)
    tissues = {"t1c": [0.3, 0.75, 1], "t2": [2.4, 1.1, 0.7], "flair": [0.25, 1.1, 0.85]}
    scans = {"t1": t1} | {x: np.interp(t1, [0.35, 0.75, 1], y) * inside for x, y in tissues.items()}
    # Contrast agent shows in the sinuses and the vessels on the surface.
    vessels = inside & ~ndimage.binary_erosion(inside, iterations=2) & (t1 < 0.6)
    scans["t1c"][vessels] = 1.7
    labels = np.zeros(t1.shape, np.uint8)
    for *center, radius in tumors:
        distance = np.linalg.norm(places - center, axis=-1)
        for value, reach in ((2, radius * 1.45), (3, radius), (1, radius * 0.55)):
            labels[inside & (distance < reach)] = value
    painted = labels.copy()
    if cavity:
        distance = np.linalg.norm(places - cavity[:3], axis=-1)
        painted[distance < cavity[3]], painted[distance < cavity[3] - 3] = 4, 5
        labels[painted > 3] = 0
    # Necrosis, edema, enhancing tumor, blood and fluid.
    levels = {
        "t1": [0.55, 0.75, 0.7, 1.6, 0.3],
        "t1c": [0.55, 0.75, 1.7, 1.6, 0.3],
        "t2": [2.1, 1.7, 1.4, 1.5, 2.4],
        "flair": [1.4, 1.8, 1.6, 1.6, 0.25],
    }
    rng = np.random.default_rng(0)
    for name, scan in scans.items():
        scan = np.where(painted, np.array([0, *levels[name]])[painted], scan)
        scan = ndimage.gaussian_filter(scan, 0.5) * (1 + rng.normal(0, 0.02, scan.shape))
        scans[name] = nibabel.Nifti1Image((300 * scan * (t1 > 0)).astype(np.float32), affine)
    return scans, labels


def save_study(folder, scans, ending="{}.nii.gz"):
    for name, scan in scans.items():
        save(folder / ending.format(name), np.asarray(scan.dataobj), scan.affine)
    return folder


def head_moved(image, degrees, shift_mm):
    """The header stays, so the head lies elsewhere in the world."""
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    middle = (np.array(image.shape) - 1) / 2
    offset = middle - turn @ middle + np.divide(shift_mm, image.header.get_zooms())
    return like(image, ndimage.affine_transform(image.get_fdata(), turn, offset, order=1))


def slice_picture(brain, tumor=True, index=96):
    """An axial slice with a scalp, as rows and columns, and the mask of a bright ring in it."""
    t1 = np.pad(brain.get_fdata()[:, :, index], 24)[::-1, ::-1].T
    t1 /= np.percentile(t1[t1 > 0], 85)
    depth = ndimage.distance_transform_edt(~ndimage.binary_closing(t1 > 0, iterations=6))
    head = np.where(
        t1 > 0, t1, np.interp(depth, [0, 2, 4, 6, 8, 11, 14, 16], [3, 2, 1, 7, 2, 17, 15, 0]) / 10
    )
    rng = np.random.default_rng(0)
    distance = np.hypot(*(np.indices(t1.shape) - np.array([140, 136])[:, None, None]))
    distance += ndimage.gaussian_filter(rng.normal(0, 20, t1.shape), 3)
    if tumor:
        head = np.where(
            distance < 26, np.interp(distance, [9, 12, 17, 19, 26], [0.5, 1.8, 1.8, 0.7, 0.9]), head
        )
    head = ndimage.gaussian_filter(head, 0.6) + rng.normal(0, 0.015, head.shape)
    return (head * 120).clip(0, 255).astype(np.uint8), (distance < 18) & tumor


def write_zip(path, folder):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return path


def write_scan_as_dicom(folder, scan, description, number=1, **tags):
    data = scan.get_fdata()
    return write_dicom(folder, data * 4000 / data.max(), scan.affine, description, number, **tags)


def read_rows(out):
    with (out / "measurements.csv").open(encoding="utf-8") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def all_text(folder):
    """Every name under a folder, and the content of every file that is no image."""
    paths = sorted(folder.rglob("*"))
    texts = [x for x in paths if x.is_file() and x.suffix not in (".gz", ".png", ".dcm")]
    return "\n".join([*(x.name for x in paths), *(x.read_text("utf-8") for x in texts)])


def blank(path, value=1):
    return save(path, np.full((50, 50, 50), value, np.uint8))
