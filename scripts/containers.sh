# shellcheck shell=bash
# The three etcd members of tests/compose.yaml, for scripts/test --container.

choose_engine() {
  if have podman; then
    engine=podman
  elif have docker; then
    engine=docker
  else
    die "--container needs Podman or Docker"
  fi
}

# make_image NAME: one that holds only the tests' etcd and its libraries, so nothing is pulled.
make_image() {
  local root=$container_work/root library
  install -D "$(command -v "$MUSTER_TEST_ETCD")" "$root/usr/local/bin/etcd"
  for library in $(ldd "$root/usr/local/bin/etcd" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
  done
  tar -C "$root" -cf "$container_work/image.tar" .
  quietly "$engine" import "$container_work/image.tar" "$1"
}

quietly() {
  "$@" >"$container_work/output" 2>&1 || die "$* failed:"$'\n'"$(<"$container_work/output")"
}

containers_etcdctl() {
  local etcdctl=${MUSTER_TEST_ETCD%/*}/etcdctl
  [[ -x $etcdctl ]] || etcdctl=etcdctl
  "$etcdctl" --endpoints="$MUSTER_TEST_ENDPOINTS" "$@"
}

containers_revision() {
  containers_etcdctl get any --write-out=fields | sed -n 's/^"Revision" : //p'
}

remove_containers() {
  say "Removing the containers"
  if ((${#containers[@]})); then "$engine" rm --force "${containers[@]}" >/dev/null || true; fi
  if [[ -n $own_image ]]; then "$engine" rmi "$own_image" &>/dev/null || true; fi
  rm -rf "$container_work"
}

# start_member SERVICE IMAGE: runs its command from the compose file, with the ports in $ports.
start_member() {
  local command
  mapfile -t command < <(
    sed -n "/^  $1:/,/^  [a-z]/s/^      - //p" tests/compose.yaml |
      sed "$(for name in "${!ports[@]}"; do echo "s/\${$name:-[0-9]*}/${ports[$name]}/g"; done)"
  )
  containers+=("muster-test-$$-$1")
  # Podman's own limits can be higher than a virtual machine or a CI job lets it set.
  local processes
  processes=$(ulimit -Hu | sed 's/unlimited/32768/')
  quietly "$engine" run --detach --name "${containers[-1]}" --network host --tmpfs /data \
    --ulimit "nofile=$(ulimit -Hn)" --ulimit "nproc=$((processes < 32768 ? processes : 32768))" \
    --stop-signal KILL "$2" "${command[@]}"
}

# Exports MUSTER_TEST_ENDPOINTS. The containers are removed when the script ends.
start_containers() {
  container_work=$(mktemp -d) containers=() own_image=
  trap remove_containers EXIT
  if [[ -z ${MUSTER_TEST_IMAGE:-} ]]; then
    own_image=localhost/muster-test-$$
    make_image "$own_image"
  fi
  local image=${MUSTER_TEST_IMAGE:-$own_image} free i container
  read -ra free < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(6)]
print(*(one.getsockname()[1] for one in held))')
  local -A ports
  for i in 1 2 3; do ports[CLIENT$i]=${free[i - 1]} ports[PEER$i]=${free[i + 2]}; done
  export MUSTER_TEST_ENDPOINTS=127.0.0.1:${free[0]},127.0.0.1:${free[1]},127.0.0.1:${free[2]}

  say "Starting three members of $image with $engine"
  for i in 1 2 3; do start_member "etcd$i" "$image"; done
  local deadline=$((SECONDS + 60))
  until containers_etcdctl endpoint health &>/dev/null; do
    if ((SECONDS > deadline)); then
      for container in "${containers[@]}"; do "$engine" logs --tail 10 "$container" >&2; done
      die "the members did not become healthy"
    fi
    sleep 0.5
  done
}
