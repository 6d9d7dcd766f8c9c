file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(muster_cli ../etcd/grpc_log.cc ${sources})
find_package(CLI11 CONFIG REQUIRED)
muster_configure_target(muster_cli)
set_target_properties(muster_cli PROPERTIES
  OUTPUT_NAME muster
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(muster_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(muster_cli PRIVATE
  muster::muster absl::cord absl::str_format absl::strings CLI11::CLI11 gRPC::gpr
  nlohmann_json::nlohmann_json)
# It runs once, and CLI11 takes twice as long to compile when optimised.
set_source_files_properties(parser.cc PROPERTIES COMPILE_OPTIONS -O0)
