# Every dependency comes from the system: nothing is vendored or downloaded. A library that is added
# here goes into LinkedLibraries.cmake, muster.pc.in and Deb.cmake too.

include(${CMAKE_CURRENT_LIST_DIR}/LinkedLibraries.cmake)
muster_find_linked_libraries(REQUIRED)
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json CONFIG REQUIRED)
endif()
if(NOT TARGET spdlog::spdlog)
  find_package(spdlog CONFIG REQUIRED)
endif()

set(MUSTER_PUBLIC_LIBRARIES absl::any_invocable absl::status absl::statusor Threads::Threads)
set(MUSTER_PRIVATE_LIBRARIES
  absl::cleanup
  absl::cord
  absl::flat_hash_map
  absl::flat_hash_set
  absl::random_random
  absl::str_format
  absl::strings
  absl::time
  gRPC::grpc++
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>  # Only headers: users need not have it.
  OpenSSL::Crypto
  OpenSSL::SSL
  PkgConfig::muster_libevent
  PkgConfig::muster_zstd
  protobuf::libprotobuf)

# For the layer that sees gRPC. Without NDEBUG, gRPC's headers call absl::Mutex::Dtor, which
# an optimised Abseil, such as conda-forge's, may not export.
set(MUSTER_GRPC_DEFINITIONS $<$<NOT:$<CONFIG:Release>>:NDEBUG>)
