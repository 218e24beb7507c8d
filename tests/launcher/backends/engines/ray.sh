# Without this file and these variables, Ray asks the clouds' metadata services and reports to its makers.
echo '{}' >ray_bootstrap_config.yaml
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:19000/ RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_TMPDIR=/run
python - <<'END' &
import pathlib
import signal

from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000}
head = {**node, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": 19331}
cluster = Cluster(initialize_head=True, head_node_args=head)
cluster.add_node(**node)
pathlib.Path("started").touch()
signal.pause()
END
await '[ -e started ]'
