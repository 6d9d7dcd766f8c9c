# shellcheck shell=bash
# Uses muster as a project outside the checkout would. Source it after scripts/common.sh, and set
# $run_job to the program of that name. Each consume_ function runs jobs on a real etcd.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r tests/package/consumer tests/package/parent "$work"
cp tests/etcd/other_client.proto "$work/consumer"

# Runs a command, and shows its output only if it fails.
quietly() {
  "$@" >"$work/output" 2>&1 || die "failed: $*"$'\n'"$(<"$work/output")"
}

# Installs the build in FOLDER, then moves it to $prefix, so nothing can depend on where it went.
install_from() {
  prefix=$work/prefix
  rm -rf "$prefix"
  # Naming the component leaves alone the install_manifest.txt of a real install.
  quietly env -u DESTDIR cmake --install "$1" --prefix "$work/first-place" --component muster
  mv "$work/first-place" "$prefix"
}

# Runs the program in FOLDER, then two copies of its shared library in one process.
run_jobs() {
  "${run_job:?}" "$1/program"
  cp "$1/libplugin.so" "$1/libtwin.so"
  "$run_job" "$1/loader" "$1/libtwin.so" "$1/libplugin.so"
  [[ $(readelf --dynamic "$1/libplugin.so") == *NODELETE* ]] || die "dlclose could unload muster"
}

# consume_by_cmake [CMAKE-OPTION...]
consume_by_cmake() {
  local folder=$work/by-cmake
  rm -rf "$folder"
  quietly cmake -S "$work/consumer" -B "$folder" "$@"
  quietly build "$folder"
  run_jobs "$folder"
}

consume_by_pkg_config() {
  local folder=$work/by-pkg-config source=$work/consumer flags
  local compile=("${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror)
  mkdir -p "$folder"
  flags=$(pkg-config --cflags --libs muster)
  read -ra flags <<<"$flags"
  # shellcheck disable=SC2046  # The flags are separate words.
  "${compile[@]}" -fPIC -c "$source/node.cc" -o "$folder/node.o" $(pkg-config --cflags muster)
  "${compile[@]}" "$source/main.cc" "$folder/node.o" -o "$folder/program" "${flags[@]}"
  # With every object of the archive, and no symbol left open, the flags must do for all of muster.
  "${compile[@]}" -shared -Wl,-z,defs "$folder/node.o" -o "$folder/libplugin.so" \
    -Wl,--whole-archive "$(pkg-config --variable=libdir muster)/libmuster.a" \
    -Wl,--no-whole-archive "${flags[@]}"
  "${compile[@]}" "$source/loader.cc" -o "$folder/loader" -ldl
  run_jobs "$folder"
}

# Makes the .deb of the build in FOLDER, and sets $deb to its path.
make_deb() {
  quietly cpack --config "$1/CPackConfig.cmake" -B "$work/deb"
  deb=$(echo "$work"/deb/muster_*.deb)
  [[ -f $deb ]] || die "CPack made no muster_*.deb"
}
