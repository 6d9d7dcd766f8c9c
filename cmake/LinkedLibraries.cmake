# Finds the libraries that muster links, for its own build and for the installed package. A target
# that the caller has already is kept, so that a program holds one copy of each library.
#
# muster_find_linked_libraries([REQUIRED] [QUIET]) is a function because packages set many
# variables, and gRPC's changes CMAKE_MODULE_PATH. It sets only these:
#
#   muster_MISSING        the libraries that were not found
#   muster_ABSL_VERSION   Abseil's release, if that is known
#   c-ares_FOUND          without it, the caller's own find_package(gRPC) would fail on Debian, by
#                         defining c-ares::cares a second time
function(muster_find_linked_libraries)
  set(missing "")
  _muster_find(Threads::Threads Threads ${ARGN})
  _muster_find(absl::statusor absl CONFIG ${ARGN})
  # Debian's Protobuf has no CONFIG package; newer ones work only through theirs.
  if(NOT TARGET protobuf::libprotobuf)
    find_package(Protobuf CONFIG QUIET)
  endif()
  _muster_find(protobuf::libprotobuf Protobuf MODULE ${ARGN})
  _muster_find(OpenSSL::SSL OpenSSL ${ARGN})
  _muster_find(gRPC::grpc++ gRPC CONFIG ${ARGN})

  _muster_find_by_pkg_config(libevent "libevent_core;libevent_pthreads" ${ARGN})
  _muster_find_by_pkg_config(zstd libzstd ${ARGN})

  set(muster_MISSING "${missing}" PARENT_SCOPE)
  set(muster_ABSL_VERSION "${absl_VERSION}" PARENT_SCOPE)
  if(c-ares_FOUND)
    set(c-ares_FOUND ${c-ares_FOUND} PARENT_SCOPE)
  endif()
endfunction()

macro(_muster_find target package)
  if(NOT TARGET ${target})
    find_package(${package} ${ARGN})
  endif()
  if(NOT TARGET ${target})
    list(APPEND missing ${package})
  endif()
endmacro()

macro(_muster_find_by_pkg_config name modules)
  if(NOT TARGET PkgConfig::muster_${name})
    find_package(PkgConfig ${ARGN})
    if(PKG_CONFIG_FOUND)
      pkg_check_modules(muster_${name} ${ARGN} IMPORTED_TARGET ${modules})
    endif()
    if(NOT TARGET PkgConfig::muster_${name})
      list(APPEND missing "${name} (through pkg-config)")
    endif()
  endif()
endmacro()
