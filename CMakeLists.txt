cmake_minimum_required(VERSION 3.22)
project(muster
  VERSION 0.1.0
  DESCRIPTION "Rendezvous and a retrying etcd client for distributed training"
  LANGUAGES C CXX)

option(MUSTER_BUILD_COMMAND "Build the muster command" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(MUSTER_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Toolchain.cmake)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# Each layer under src/ adds its own sources.
add_library(muster STATIC)
add_library(muster::muster ALIAS muster)
muster_configure_target(muster)
set_target_properties(muster PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(muster PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
target_include_directories(muster
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(muster PUBLIC ${MUSTER_PUBLIC_LIBRARIES} PRIVATE ${MUSTER_PRIVATE_LIBRARIES})

add_subdirectory(proto)
add_subdirectory(src)

if(MUSTER_BUILD_COMMAND OR MUSTER_BUILD_TESTS)
  add_subdirectory(src/cli)
endif()
if(MUSTER_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(MUSTER_BUILD_TESTS OR MUSTER_BUILD_BENCHMARKS)
  add_subdirectory(tests/support)
endif()
if(MUSTER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MUSTER_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
