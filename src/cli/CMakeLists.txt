file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(muster_cli ../etcd/grpc_log.cc ${sources})
muster_configure_target(muster_cli)
set_target_properties(muster_cli PROPERTIES
  OUTPUT_NAME muster
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(muster_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(muster_cli PRIVATE
  muster::muster absl::cord absl::str_format absl::strings gRPC::gpr)
