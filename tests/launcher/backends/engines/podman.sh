cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "overlay"
graphroot = "$STORE"
runroot = "/run/containers"
END
# Podman's default limits may be above those that this process is allowed to set.
cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
END
podman image exists "$IMAGE" || podman import -c 'ENV PATH=/usr/local/bin:/usr/bin:/bin' "$MSLAUNCH_TEST_ENGINES/image.tar" "$IMAGE"
podman rm --all --force --time 0
