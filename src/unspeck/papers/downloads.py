"""Fetching a public data file once, and checking it."""

import hashlib
import http.client
import shutil
import urllib.request
from pathlib import Path
from typing import NamedTuple

from unspeck.data.errors import InputError
from unspeck.io.atomic import new_file


class Download(NamedTuple):
    url: str
    sha256: str


def fetch(download: Download, folder: Path) -> Path:
    """The file appears in `folder` only if its checksum is right."""
    path = folder / download.url.rpartition("/")[2]
    with new_file(path) as stream:
        try:
            with urllib.request.urlopen(download.url, timeout=60) as response:
                shutil.copyfileobj(response, stream)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"Cannot download {download.url} ({error}). Fetch that file, and give its folder to --data."
            ) from error
        stream.flush()
        with open(stream.name, "rb") as written:
            if hashlib.file_digest(written, "sha256").hexdigest() != download.sha256:
                raise InputError(f"The download of {download.url} has the wrong checksum, and was dropped. Try again.")
    return path
