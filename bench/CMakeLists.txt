# One muster_program(NAME SOURCE...) line for each benchmark. Its target, bench_NAME, can link
# muster_test_support for real etcd members.

muster_program(parked_waiters parked_waiters.cc)
target_link_libraries(bench_parked_waiters PRIVATE muster_test_support)
target_compile_definitions(bench_parked_waiters PRIVATE MUSTER_CLI_PATH="$<TARGET_FILE:muster_cli>")
add_dependencies(bench_parked_waiters muster_cli)

muster_program(recovery recovery.cc)
target_link_libraries(bench_recovery PRIVATE muster_test_support)
add_library(muster_bench_report STATIC report.cc)
muster_configure_target(muster_bench_report)
target_link_libraries(muster_bench_report PUBLIC muster_test_support absl::str_format absl::strings)

muster_program(muster_worker workers/muster.cc)
muster_program(stubs_worker workers/stubs.cc)
target_include_directories(bench_stubs_worker SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/proto)
target_link_libraries(bench_stubs_worker PRIVATE gRPC::grpc++ protobuf::libprotobuf)

foreach(name calls client failover joining)
  muster_program(${name} ${name}.cc)
  target_link_libraries(bench_${name} PRIVATE muster_bench_report)
  target_compile_definitions(bench_${name} PRIVATE
    MUSTER_WORKER_PATH="$<TARGET_FILE:bench_muster_worker>"
    STUBS_WORKER_PATH="$<TARGET_FILE:bench_stubs_worker>")
  add_dependencies(bench_${name} bench_muster_worker bench_stubs_worker)
endforeach()
# The prefix where etcd-cpp-apiv3 is installed, for `calls` to compare with. Its core is enough.
if(MUSTER_BENCH_APIV3)
  find_library(apiv3_library NAMES etcd-cpp-api-core etcd-cpp-api HINTS ${MUSTER_BENCH_APIV3}/lib
               NO_CACHE REQUIRED)
  add_executable(bench_apiv3_worker workers/apiv3.cpp)  # Not .cc: lint cannot compile it.
  muster_configure_target(bench_apiv3_worker)
  target_include_directories(bench_apiv3_worker SYSTEM PRIVATE ${MUSTER_BENCH_APIV3}/include)
  target_link_libraries(bench_apiv3_worker PRIVATE ${apiv3_library} gRPC::grpc++ protobuf::libprotobuf)
  target_compile_definitions(bench_calls PRIVATE APIV3_WORKER_PATH="$<TARGET_FILE:bench_apiv3_worker>")
  add_dependencies(bench_calls bench_apiv3_worker)
endif()
target_link_libraries(bench_joining PRIVATE absl::synchronization)
