# Without this file and these variables, Ray asks the clouds' metadata services and reports to its makers.
echo '{}' >ray_bootstrap_config.yaml
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:19000/ RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_TMPDIR=/run
# Ray's statistics, autoscaler and spare workers take much CPU, and no job here uses them.
export RAY_enable_metrics_collection=0 RAY_task_events_report_interval_ms=0 REPORTER_UPDATE_INTERVAL_MS=600000
export RAY_enable_worker_prestart=0 RAY_prestart_worker_first_driver=0 RAY_enable_pipe_based_agent_to_parent_health_check=1
python - <<'END' &
import pathlib
import signal

from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000, "include_log_monitor": False}
head = {**node, "no_monitor": True, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": 19331}
cluster = Cluster(initialize_head=True, head_node_args=head)
cluster.add_node(**node)
pathlib.Path("started").touch()
signal.pause()
END
await '[ -e started ]'
