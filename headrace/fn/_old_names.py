"""DALI's old names, and what they mean now."""

from typing import Any

# A class in `ops`, and its path in `fn` with any other defaults. `fn` has each too, as `caffe_reader` and so on.
OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "COCOReader": ("readers.coco", {}),
    "Caffe2Reader": ("readers.caffe2", {}),
    "CaffeReader": ("readers.caffe", {}),
    "CoinFlip": ("random.coin_flip", {}),
    "FileReader": ("readers.file", {}),
    "HostDecoder": ("decoders.image", {}),
    "HostDecoderCrop": ("decoders.image_crop", {}),
    "HostDecoderRandomCrop": ("decoders.image_random_crop", {}),
    "HostDecoderSlice": ("decoders.image_slice", {}),
    "ImageDecoder": ("decoders.image", {}),
    "ImageDecoderCrop": ("decoders.image_crop", {}),
    "ImageDecoderRandomCrop": ("decoders.image_random_crop", {}),
    "ImageDecoderSlice": ("decoders.image_slice", {}),
    "MXNetReader": ("readers.mxnet", {}),
    "NewCropMirrorNormalize": ("crop_mirror_normalize", {}),
    "NormalDistribution": ("random.normal", {}),
    "NumpyReader": ("readers.numpy", {}),
    "TFRecordReader": ("readers.tfrecord", {}),
    "TransformTranslation": ("transforms.translation", {}),
    "Uniform": ("random.uniform", {}),
    "nvJPEGDecoder": ("decoders.image", {"device": "mixed"}),
    "nvJPEGDecoderCrop": ("decoders.image_crop", {"device": "mixed"}),
    "nvJPEGDecoderRandomCrop": ("decoders.image_random_crop", {"device": "mixed"}),
    "nvJPEGDecoderSlice": ("decoders.image_slice", {"device": "mixed"}),
}

# An argument, and its present name, or None if it has no effect.
ARGUMENTS = {
    "dump_meta_files": "save_preprocessed_annotations",
    "dump_meta_files_path": "save_preprocessed_annotations_dir",
    "image_type": None,
    "meta_files_path": "preprocessed_annotations",
    "output_dtype": "dtype",
    "save_img_ids": "image_ids",
}
