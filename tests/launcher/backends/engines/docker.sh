dockerd --host "$DOCKER_HOST" --data-root "$STORE" --exec-root /run/docker-exec --pidfile /run/docker.pid &
dockerd=$!
await 'docker version'
docker image inspect "$IMAGE" >/dev/null || docker import -c 'ENV PATH=/usr/local/bin:/usr/bin:/bin' \
    -c 'ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels' "$MSLAUNCH_TEST_ENGINES/image.tar" "$IMAGE"
docker ps --all --quiet | xargs -r docker rm --force
docker volume ls --quiet | xargs -r docker volume rm
mkdir -p .docker/cli-plugins
ln -s "$(command -v docker-compose)" .docker/cli-plugins/

stop() {
    docker ps --all --quiet | xargs -r docker rm --force
    docker image prune --force
    kill $dockerd
    wait $dockerd
}
