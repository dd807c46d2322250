import numpy as np
import pytest
from skimage import data

import unspeck
from unspeck.corruption import salt_and_pepper

QUICK = {"max_iter": 150, "batch_size": 256, "width": 32, "depth": 1}


@pytest.fixture(scope="session")
def quick():
    """Options for a fit of about a second."""
    return QUICK


@pytest.fixture(scope="session")
def grey():
    """Three clean crops, and the same with salt and pepper."""
    clean = np.stack([data.camera()[top : top + 96, 180:300] for top in (60, 200, 340)])
    return clean, salt_and_pepper(clean, 0.1, random_state=0)


@pytest.fixture(scope="session")
def colour():
    clean = data.chelsea()[None, 60:188, 120:248]
    return clean, salt_and_pepper(clean, 0.1, random_state=0)


@pytest.fixture(scope="session")
def grey_model(grey):
    return unspeck.MixtureAutoencoder(**QUICK).fit(grey[1])


@pytest.fixture(scope="session")
def colour_model(colour):
    return unspeck.MixtureAutoencoder(**QUICK).fit(colour[1])


@pytest.fixture(scope="session")
def model_file(grey_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "grey.safetensors"
    unspeck.save(grey_model, path)
    return path


@pytest.fixture
def folder(grey, tmp_path):
    """A folder of three corrupted PNG files."""
    from PIL import Image

    root = tmp_path / "raw"
    root.mkdir()
    for name, picture in zip("abc", grey[1], strict=True):
        Image.fromarray(picture).save(root / f"{name}.png")
    return root
