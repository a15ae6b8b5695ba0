# A headcount cluster on AWS: a small CPU head, and spot GPU workers that scale from zero.
# Create the two instance profiles of docs/cluster.md, then run `ray up cluster.yaml` from this folder.
cluster_name: headcount
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1 # That of your buckets: transfer between regions is slow and billed.
  cache_stopped_nodes: false
  # Ray's own security group opens every port between the nodes, and only SSH to the outside.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No work is scheduled here. `gpus_on_demand` tells a job to wait for a GPU node before it plans.
    resources: { CPU: 0, gpus_on_demand: 1 }
    node_config:
      InstanceType: m7i.xlarge
      IamInstanceProfile: { Name: headcount-head }
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: &metadata { HttpTokens: required }
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 150, VolumeType: gp3, Encrypted: true }
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 16, GPU: 1 }
    node_config:
      InstanceType: g6.4xlarge
      InstanceMarketOptions: { MarketType: spot }
      IamInstanceProfile: { Name: headcount-worker }
      ImageId: *image
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Only the package travels: no data, results or credentials that lie in the checkout.
file_mounts:
  ~/headcount/pyproject.toml: pyproject.toml
  ~/headcount/README.md: README.md
  ~/headcount/cli: cli
  ~/headcount/crowd: crowd
  ~/headcount/detection: detection
  ~/headcount/rayjobs: rayjobs
cluster_synced_files: []
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # The image's own Python is too old, so uv fetches one.
  - test -d ~/uv || (sudo apt-get -o DPkg::Lock::Timeout=600 update && sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv && python3 -m venv ~/uv)
  - test -d ~/venv || (~/uv/bin/pip install --quiet uv && ~/uv/bin/uv venv --seed --python 3.14 ~/venv)
  - grep -q headcount ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled # headcount' >> ~/.bashrc
  # From a copy, since building writes into the folder, and the autoscaler sets every node up again when it changes.
  - rm -rf /tmp/headcount && cp -r ~/headcount /tmp/headcount && ~/venv/bin/pip install --quiet /tmp/headcount
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
