# shellcheck shell=bash
# Shared by the scripts in this folder. Sourcing it changes to the top of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Outside the checkout, so that clones share it. tests/support looks for etcd here too.
cache_dir=${XDG_CACHE_HOME:-$HOME/.cache}/muster

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^$/s/^# \?//p' "scripts/${0##*/}"; }

# find_etcd [VERSION]: prints the path of the etcd server to use, or fails.
find_etcd() {
  local unpacked=$cache_dir/etcd${1:+-$1}/etcd
  if [[ -z ${1:-} && -n ${MUSTER_TEST_ETCD:-} ]]; then
    echo "$MUSTER_TEST_ETCD"
  elif [[ -x $unpacked ]]; then
    echo "$unpacked"
  else
    [[ -z ${1:-} ]] && have etcdctl && command -v etcd
  fi
}

# configure PRESET FOLDER [CMAKE-OPTION...]: silent unless it fails.
configure() {
  local preset=$1 folder=$2 output
  shift 2
  # CMake refuses a folder that was set up for another generator or another checkout.
  if ! grep -qsx 'CMAKE_GENERATOR:INTERNAL=Ninja' "$folder/CMakeCache.txt" ||
    ! [[ $(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$folder/CMakeCache.txt") -ef . ]]; then
    rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles"
  fi
  output=$(cmake --preset "$preset" -B "$folder" "$@" 2>&1) || die "CMake failed:"$'\n'"$output"
}

# build FOLDER [TARGET...]
build() {
  local folder=$1
  shift
  cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${1:+--target} "$@"
}
