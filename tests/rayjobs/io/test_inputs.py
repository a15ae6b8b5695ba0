import os
from functools import partial

import boto3
import pytest

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.inputs import MediaListing
from rayjobs.io.s3 import _page

FILES = ["a/1.jpg", "a/2.JPEG", "a/deep/3.Mp4", "ab/4.png", "[5].jpg", "人群 +%20é&<x>.jpg", "notes.txt", "a/._1.jpg"]


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    root = str(tmp_path) if request.param == "folder" else request.getfixturevalue("s3")
    for name in FILES:
        storage.write_bytes(f"{root}/{name}", b"x")
    return root


def names(root, *inputs):
    return sorted(entry.location[len(root) + 1 :] for entry in MediaListing([f"{root}/{name}" for name in inputs]))


def test_folders_files_and_globs(root):
    assert names(root, "") == sorted(FILES[:6])
    assert names(root, "a") == names(root, "a/", "a/1.jpg", "a") == FILES[:3]
    assert names(root, "[5].jpg") == ["[5].jpg"]
    assert names(root, "a/*.jpg") == ["a/1.jpg"]
    assert names(root, "a?") == ["ab/4.png"]
    assert names(root, "**/*.Mp4") == ["a/deep/3.Mp4"]


def test_other_files_are_tallied(root):
    listing = MediaListing([root])
    assert all(storage.read_bytes(entry.location) == b"x" for entry in listing)
    assert listing.skipped == 2


def test_results_are_never_input(root):
    for name in ["out/run.json", "out/overlays/1-jpg-0123456789ab.jpg", "out/mine.jpg", "out/clips/mine.mp4"]:
        storage.write_bytes(f"{root}/{name}", b"x")
    assert set(names(root, "")) - set(FILES) == {"out/mine.jpg", "out/clips/mine.mp4"}
    assert names(root, "out") == names(root, "ou*") == ["out/clips/mine.mp4", "out/mine.jpg"]


def test_nothing_to_read_is_an_error(root):
    with pytest.raises(JobError, match="nowhere"):
        MediaListing([root, f"{root}/nowhere"])
    with pytest.raises(JobError, match="no photos or videos"):
        names(root, "notes.txt")


def test_links_list_no_file_twice(tmp_path):
    storage.write_bytes(f"{tmp_path}/2027/1.jpg", b"x")
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "1-latest").symlink_to("2027")
    assert names(str(tmp_path), "") == ["2027/1.jpg"]


def test_a_forbidden_subfolder_is_listed_to_become_a_row(tmp_path, monkeypatch):
    def scandir(folder, scandir=os.scandir):
        if str(folder).endswith("private"):  # Permissions would not stop root.
            raise PermissionError
        return scandir(folder)

    for name in ("private/1.jpg", "z.jpg"):
        storage.write_bytes(f"{tmp_path}/{name}", b"x")
    monkeypatch.setattr(os, "scandir", scandir)
    assert names(str(tmp_path), "") == ["private", "z.jpg"]


def test_s3_pages_folder_markers_and_key_prefixes(s3, monkeypatch):
    monkeypatch.setattr("rayjobs.io.s3._page", partial(_page, MaxKeys=4))
    client = boto3.client("s3")
    for key in ["photos.jpg/", *(f"cam-{index:02}.jpg" for index in range(15))]:
        client.put_object(Bucket=s3.removeprefix("s3://"), Key=key, Body=b"")
    assert len(names(s3, "")) == 15
    assert len(names(s3, "cam-1")) == 5
    with pytest.raises(JobError, match="no files"):
        names(s3, "cam-1/")
