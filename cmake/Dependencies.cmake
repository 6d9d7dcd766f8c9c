# Every dependency comes from the system: nothing is vendored or downloaded.

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
# Debian's Protobuf has no CONFIG package; newer ones work only through theirs.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(muster_libevent REQUIRED IMPORTED_TARGET
                  libevent_core libevent_extra libevent_pthreads)

set(MUSTER_PUBLIC_LIBRARIES absl::any_invocable absl::status absl::statusor Threads::Threads)
set(MUSTER_PRIVATE_LIBRARIES
  absl::cleanup
  absl::flat_hash_map
  absl::flat_hash_set
  absl::random_random
  absl::str_format
  absl::strings
  absl::time
  gRPC::grpc++
  nlohmann_json::nlohmann_json
  OpenSSL::Crypto
  OpenSSL::SSL
  PkgConfig::muster_libevent
  protobuf::libprotobuf
  spdlog::spdlog
  ZLIB::ZLIB)
