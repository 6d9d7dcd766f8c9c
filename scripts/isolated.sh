# shellcheck shell=bash
# Shared by the scripts that try the command with real PyTorch, Slurm or Kubernetes.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage && exit; fi
MUSTER=$(realpath -m "${MUSTER:-build/muster}")
export MUSTER PYTHON_EXEC=${PYTHON_EXEC:-/usr/bin/python3}
[[ -x $MUSTER ]] || die "$MUSTER is missing; run scripts/demo first, or set MUSTER"
have ip || die "ip is missing; install iproute2"
"$PYTHON_EXEC" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' ||
  die "PyTorch is missing; install python3-torch, or set PYTHON_EXEC"

need_etcd() {
  MUSTER_TEST_ETCD=$(find_etcd "") || die "etcd is missing; run scripts/setup"
  export MUSTER_TEST_ETCD
}

# run_isolated FILE [CASE...]: nothing reaches the network, and nothing is left behind.
run_isolated() {
  local as_root=(--map-root-user)
  ((EUID != 0)) || as_root=()
  exec unshare "${as_root[@]}" --net --uts --pid --fork --kill-child --mount-proc \
    "$PYTHON_EXEC" -B "$1" -v "${@:2}"
}
