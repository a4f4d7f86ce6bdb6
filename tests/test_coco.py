import json
import tracemalloc

import numpy as np
import pytest

import headrace
from headrace.errors import ArgumentError, DataError
from headrace.readers import json_pieces
from headrace.readers.coco_annotations import Options, Wanted, from_json
from tests.support import assert_close, assert_like_dali, build, samples

NAMES = ["z.jpg", "café.jpg", "empty.jpg", "m.jpg", "q.jpg", "r.jpg"]


def as_text(counts):
    """COCO's compressed form of run lengths."""
    text = ""
    for place, count in enumerate(counts):
        value, more = count - (counts[place - 2] if place > 2 else 0), True
        while more:
            value, code = value >> 5, value & 31
            more = value != (-1 if code & 16 else 0)
            text += chr(48 + code + 32 * more)
    return text


def annotations():
    random = np.random.default_rng(0)
    images = [
        {"id": 90 - 7 * place, "file_name": name, "height": 21 + place, "width": 37 - place}
        for place, name in enumerate(NAMES)
    ]
    objects = []
    for image in images[:2] + images[3:]:
        for place in range(6):
            polygons = [random.uniform(-4, 40, 2 * random.integers(3, 7)).round(2).tolist() for _ in range(place % 3)]
            box = [*random.uniform(0, 20, 2), 0.05 if place == 4 else 9.3, 2 + place]
            # DALI's mask is blank if the lowest label has no outline.
            category = int(random.choice([18, 3, 44])) if polygons else 44
            objects.append({"image_id": image["id"], "category_id": category, "bbox": box, "segmentation": polygons})
        size = [image["height"], image["width"]]
        counts = [40, 70, 3, 2, 100, 9, size[0] * size[1] - 224]
        runs = {"size": size, "counts": as_text(counts) if image["id"] % 2 else counts}
        objects.append(objects[-1] | {"category_id": 5, "iscrowd": 1, "segmentation": runs})
    shuffled = [objects[place] for place in random.permutation(len(objects))]
    return {"info": {}, "annotations": shuffled, "images": images, "categories": [{"id": i} for i in (18, 5, 3, 44)]}


@pytest.fixture(params=[61, 2**18], ids=["in pieces", "whole"])
def coco(tmp_path, monkeypatch, request):
    monkeypatch.setattr(json_pieces, "_BLOCK", request.param)
    for name in NAMES:
        (tmp_path / name).write_bytes(name.encode())
    (tmp_path / "a.json").write_text(json.dumps(annotations()))
    return {"file_root": str(tmp_path), "annotations_file": str(tmp_path / "a.json")}


def read(library=headrace, **arguments):
    pipe = build(lambda fn, _: fn.readers.coco(**arguments), library=library, device_id=None, batch_size=7)
    return [sample for batch in pipe.run() for sample in samples(batch)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"ltrb": True, "ratio": True, "skip_empty": True, "polygon_masks": True, "image_ids": True},
        {"masks": True, "include_iscrowd": False, "size_threshold": 4.0, "save_img_ids": True},
        {"images": ["m.jpg", "z.jpg", "m.jpg"], "avoid_class_remapping": True, "pixelwise_masks": True},
        {"pixelwise_masks": True, "image_ids": True},
    ],
)
def test_it_is_like_dali(coco, arguments):
    assert_like_dali(lambda fn, _: fn.readers.coco(**coco, **arguments), batch_size=7)


@pytest.mark.parametrize("kind", ["polygon_masks", "pixelwise_masks"])
def test_preprocessed_annotations_pass_to_and_from_dali(coco, tmp_path, kind):
    dali, wanted = pytest.importorskip("nvidia.dali"), {kind: True, "image_ids": True}
    for writer, reader in [(dali, headrace), (headrace, dali)]:
        (folder := tmp_path / writer.__name__).mkdir()
        saving = {"save_preprocessed_annotations": True, "save_preprocessed_annotations_dir": str(folder)}
        expected = read(writer, **coco, **wanted, **saving, ltrb=True)
        assert_close(read(reader, file_root=str(tmp_path), preprocessed_annotations=str(folder), **wanted), expected)
    with pytest.raises(ArgumentError, match="ltrb cannot change"):
        read(file_root=tmp_path, preprocessed_annotations=folder, ltrb=True)
    (folder / "vertices.dat").write_bytes((folder / "vertices.dat").read_bytes()[:-8])
    with pytest.raises(DataError, match=r"vertices\.dat is cut short"):
        read(file_root=tmp_path, preprocessed_annotations=folder, **wanted)


def test_a_file_from_other_tools_gives_the_same(coco, tmp_path):
    coco |= {"include_iscrowd": False}
    expected, content = read(**coco, ratio=True), annotations()
    for image in content["images"]:
        image |= {"width": float(image["width"]), "id": str(image["id"]), "file_name": ".\\" + image["file_name"]}
    for place, one in enumerate(content["annotations"]):
        one["iscrowd"] = (bool, float)[place % 2](one.get("iscrowd", 0))
    text = json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.json").write_text(f"\ufeff{text}\r\n\r\n", "utf-8")
    assert_close(read(**coco, ratio=True), expected)


def test_nan_and_infinity_are_harmless_where_they_are_not_used(coco, tmp_path):
    expected, content = read(**coco, polygon_masks=True, include_iscrowd=False), annotations()
    odd, name = [np.nan, np.inf, -np.inf], 'NaN, "Infinity"], {z\\'
    (tmp_path / "z.jpg").rename(tmp_path / name)
    content["images"][0] |= {"file_name": name, "width": np.nan}
    content |= {"info": {"a": odd, "b": name}, "licenses": odd * 40}
    for one in content["annotations"]:
        one |= {"area": np.nan, "keypoints": odd, "segmentation": one["segmentation"] or np.nan}
        one |= {"bbox": np.nan} if one.get("iscrowd") else {}
    (tmp_path / "a.json").write_text(json.dumps(content))
    assert_close(read(**coco, polygon_masks=True, include_iscrowd=False), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [1, 2, np.nan, 4]}, r"bad box for 'q\.jpg': it has NaN.*annotations\[35\], whose id is 77"),
        ({"bbox": [-np.inf, 2, 3, 4]}, r"bad box for 'q\.jpg'"),
        ({"segmentation": [[1, np.nan]]}, r"bad segmentation for 'q\.jpg': .*NaN.*annotations\[35\]"),
        ({"segmentation": {"size": [1, 1], "counts": [1]}}, r"for 'q\.jpg': its size \[1, 1\]"),
        ({"category_id": np.nan}, r"NaN.*annotations\[35\]\.category_id"),
    ],
)
def test_a_bad_object_is_named_by_its_place_in_the_file(coco, tmp_path, change, cause):
    content = annotations()
    content["annotations"].append({"id": 77, "image_id": 62, "category_id": 3, "bbox": [1, 2, 3, 4]} | change)
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(DataError, match=cause):
        read(**coco, pixelwise_masks=True)


def test_a_file_is_never_in_memory_whole(tmp_path):
    content, path = annotations(), tmp_path / "a.json"
    path.write_text(json.dumps(content))
    from_json(path, Options(), wanted := Wanted(False, False, False))  # Compiling takes memory too.
    path.write_text(json.dumps(content | {"annotations": content["annotations"] * 2000}))
    tracemalloc.start()
    found = from_json(path, Options(), wanted)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(found.labels.data) == 30 * 2000 and peak < path.stat().st_size * 0.6


def test_an_object_with_no_outline_leaves_the_others_in_the_mask(coco, tmp_path):
    content = annotations()
    expected = read(**coco, pixelwise_masks=True, avoid_class_remapping=True)[21:]
    content["annotations"] += [one | {"category_id": 1, "segmentation": []} for one in content["annotations"]]
    (tmp_path / "a.json").write_text(json.dumps(content))
    assert_close(read(**coco, pixelwise_masks=True, avoid_class_remapping=True)[21:], expected)


def test_masks_ignore_ratio_and_large_ids_are_kept(coco, tmp_path):
    assert_close(read(**coco, pixelwise_masks=True, ratio=True)[21:], read(**coco, pixelwise_masks=True)[21:])
    (tmp_path / "a.json").write_text(json.dumps({"images": [{"id": 2**40, "file_name": "z.jpg"}], "annotations": None}))
    assert read(**coco, image_ids=True)[-1].tolist() == [2**40]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:900], r"a\.json is cut short"),
        (lambda text: text.replace('"images"', '"pictures"'), "no list of `images`"),
        (lambda _: "", r"a\.json is empty"),
        (lambda text: text.replace('"bbox"', '"box"', 1), r"bbox.*annotations\[0\]"),
        (lambda text: text.replace('{"id": 44}', '{"id": 45}'), "does not list the category 44"),
        (lambda text: text.replace("[40, 70", "[41, 70"), r"longer than its picture, in the file .*\.jpg"),
        (lambda text: text.replace("[[", "[[1, "), r"segmentation for '.*\.jpg': a polygon has an odd"),
        (lambda text: text.replace("q.jpg", "gone.jpg"), r"does not exist, in the file .*gone\.jpg"),
    ],
)
def test_bad_annotations_are_named(coco, tmp_path, change, cause):
    (tmp_path / "a.json").write_text(change((tmp_path / "a.json").read_text()))
    with pytest.raises(DataError, match=cause):
        read(**coco, pixelwise_masks=True)
