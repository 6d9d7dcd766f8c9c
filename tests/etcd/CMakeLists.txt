muster_test(etcd
  SOURCES
    audit_test.cc
    clusters_test.cc
    endpoints_test.cc
    exactly_once_test.cc
    failover_test.cc
    fixtures.cc
    hang_up_test.cc
    host_name.cc
    interop_test.cc
    lifetime_test.cc
    load_test.cc
    one_address_test.cc
    proxy_test.cc
    receipts_test.cc
    restart_test.cc
    security_test.cc
    watch_test.cc
  TIMEOUT 240)
# For host_name.cc.
target_link_options(etcd_test PRIVATE LINKER:--wrap=getaddrinfo LINKER:--wrap=freeaddrinfo)

set(other_client other_client.pb.cc other_client.grpc.pb.cc)
add_custom_command(
  OUTPUT ${other_client}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> other_client.proto
  DEPENDS other_client.proto
  VERBATIM)
set_source_files_properties(${other_client} PROPERTIES COMPILE_OPTIONS -w
                            COMPILE_DEFINITIONS ${MUSTER_GRPC_DEFINITIONS})
target_sources(etcd_test PRIVATE ${other_client})
