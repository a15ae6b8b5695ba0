import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml

from rayjobs.runtime import GPUS_ON_DEMAND
from tests.servers import ROOT


def test_cluster_yaml_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(config)
    assert GPUS_ON_DEMAND in config["available_node_types"][config["head_node_type"]]["resources"]
    assert "0.0.0.0" not in str(config)
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})


def test_the_files_that_reach_a_cluster_install_and_count_a_photo(tmp_path, write_photos):
    """The dependencies are borrowed from this environment, since they take minutes to install."""
    source, target = tmp_path / "source", tmp_path / "target"
    source.mkdir()
    for name in yaml.safe_load((ROOT / "cluster.yaml").read_text())["file_mounts"].values():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--no-compile", "--target", target, source], check=True)

    needed = [path for path in source.glob("*/**/*.*") if path.suffix != ".pyc"]
    packaged = [path.relative_to(source) for path in needed if (ROOT / path.relative_to(source)).exists()]
    assert [path for path in packaged if "egg-info" not in str(path) and not (target / path).exists()] == []
    # -S keeps the editable install of the checkout out of sight.
    counted = subprocess.check_output(
        [sys.executable, "-S", "-m", "cli", "count", *write_photos(tmp_path, 1)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(target), sysconfig.get_path("purelib")])},
        cwd=tmp_path,
    )
    assert float(counted) >= 0
