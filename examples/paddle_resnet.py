"""A ResNet in Paddle, on a folder with a folder of pictures for each class."""

import argparse
from pathlib import Path

import drawn
import paddle

from headrace import fn, pipeline_def, types
from headrace.plugin.paddle import DALIClassificationIterator


@pipeline_def
def training(folder, size):
    jpegs, labels = fn.readers.file(file_root=folder, random_shuffle=True, name="Reader")
    images = fn.resize(fn.decoders.image_random_crop(jpegs, device="mixed"), size=(size, size))
    images = fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=128, std=58)
    return images, fn.cast(labels, dtype=types.INT64).gpu()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="default: drawn digits")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=2)
    given = parser.parse_args(arguments)
    data = given.data or drawn.class_folders() / "train"
    loader = DALIClassificationIterator(training(data, given.size, batch_size=given.batch_size), reader_name="Reader")

    model = paddle.vision.models.resnet18(num_classes=sum(path.is_dir() for path in data.iterdir()))
    optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters())
    for epoch in range(given.epochs):
        for (batch,) in loader:
            loss = paddle.nn.functional.cross_entropy(model(batch["data"]), batch["label"])
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
