"""What MXNet's MNIST example imports from the module of this name."""

from pathlib import Path

from headrace.readers import idx


def get_mnist_ubyte(path: str = "data") -> None:
    """Check that MNIST's four files are in a folder. MXNet downloaded them; here, an error says where they are."""
    for part in ("train", "t10k"):
        for kind in ("images-idx3", "labels-idx1"):
            idx.locate(Path(path, f"{part}-{kind}-ubyte"))
