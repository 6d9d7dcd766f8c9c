# A user's project. It takes muster from FROM_GIT if that is set, and otherwise as a package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(BUILD_SHARED_LIBS ON)

if(FROM_GIT)
  include(FetchContent)
  FetchContent_Declare(muster GIT_REPOSITORY ${FROM_GIT} GIT_TAG ${GIT_TAG})
  FetchContent_MakeAvailable(muster)
else()
  find_package(muster 0.1 REQUIRED)
endif()

add_library(node OBJECT node.cc)
set_target_properties(node PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(node PUBLIC muster::muster)

add_executable(program main.cc)
target_link_libraries(program PRIVATE node)

add_library(plugin)
target_link_libraries(plugin PRIVATE node)

add_executable(loader loader.cc)
target_link_libraries(loader PRIVATE ${CMAKE_DL_LIBS})

# The program also holds another etcd client's stubs, under etcd's own names.
if(OTHER_STUBS)
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
  set(stubs other_client.pb.cc other_client.grpc.pb.cc)
  add_custom_command(
    OUTPUT ${stubs}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> other_client.proto
    VERBATIM)
  # Unoptimised gRPC code needs a symbol that conda-forge's Abseil does not export.
  set_source_files_properties(${stubs} PROPERTIES COMPILE_DEFINITIONS NDEBUG)
  target_sources(program PRIVATE ${stubs})
  target_link_libraries(program PRIVATE gRPC::grpc++ protobuf::libprotobuf)
endif()
