"""Keeps the AWS clients from asking for instance metadata on machines that have none."""

import os
from contextlib import suppress
from pathlib import Path

# AWS documents these files as the way to recognise an instance: the first on Nitro, the second on Xen.
_EC2_MARKS = {"/sys/devices/virtual/dmi/id/board_asset_tag": "i-", "/sys/hypervisor/uuid": "ec2"}


def forbid_metadata_probes() -> None:
    """On EC2 the metadata service stays on, because it gives the instance role's credentials."""
    if "AWS_EC2_METADATA_DISABLED" in os.environ:
        return
    for path, mark in _EC2_MARKS.items():
        with suppress(OSError):
            if Path(path).read_text().startswith(mark):
                return
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
