"""LeNet learns MNIST from Caffe LMDBs, through MXNet's `CaffeDataIter`."""

import argparse
import json

import drawn
import torch
from torch import nn

from headrace.io import CaffeDataIter


def loader(database, count):
    layer = f"""layer {{
      type: "Data"
      transform_param {{ scale: 0.00390625 }}
      data_param {{ source: {json.dumps(str(database), ensure_ascii=False)} batch_size: 50 backend: LMDB }}
    }}"""
    return CaffeDataIter(prototxt=layer, num_examples=count)


def epoch_of(batches):
    batches.reset()
    for batch in batches:
        yield torch.from_numpy(batch.data[0]), torch.from_numpy(batch.label[0]).long()


@torch.no_grad()
def accuracy(model, batches):
    return torch.cat([model(images).argmax(1) == labels for images, labels in epoch_of(batches)]).float().mean()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs=2, metavar=("TRAIN_LMDB", "TEST_LMDB"), help="default: drawn digits")
    parser.add_argument("--counts", nargs=2, type=int, help="their records: MNIST's 60000 10000, or 2000 500 to draw")
    parser.add_argument("--epochs", type=int, default=3)
    given = parser.parse_args(arguments)
    counts = given.counts or ((60000, 10000) if given.data else (2000, 500))
    train, test = map(loader, given.data or map(drawn.digits_lmdb, counts, (0, 1)), counts)

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    print(f"untrained: test accuracy {accuracy(model, test):.3f}")
    for epoch in range(given.epochs):
        for images, labels in epoch_of(train):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        print(f"epoch {epoch}: test accuracy {accuracy(model, test):.3f}")


if __name__ == "__main__":
    main()
