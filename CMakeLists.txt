cmake_minimum_required(VERSION 3.22)

set(parent_version "${CMAKE_PROJECT_VERSION}")
project(muster
  VERSION 0.1.0
  DESCRIPTION "Rendezvous and a retrying etcd client for distributed training"
  LANGUAGES CXX)
# CMake would make muster's version that of a parent project that has none.
if(NOT PROJECT_IS_TOP_LEVEL AND parent_version STREQUAL "")
  foreach(part "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

option(MUSTER_BUILD_COMMAND "Build the muster command" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(MUSTER_INSTALL "Add muster's files to the install rules" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Toolchain.cmake)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_library(muster STATIC)
add_library(muster::muster ALIAS muster)
muster_configure_target(muster)
set_target_properties(muster PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
# Or position-independent code could not inline a call to a function in its own file.
target_compile_options(muster PRIVATE -fno-semantic-interposition)
target_compile_definitions(muster PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
target_include_directories(muster
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(muster PUBLIC ${MUSTER_PUBLIC_LIBRARIES} PRIVATE ${MUSTER_PRIVATE_LIBRARIES})
# muster's and gRPC's threads last until the process ends, so dlclose must not unmap their code.
target_link_options(muster INTERFACE
  $<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:-z,nodelete>)

add_subdirectory(proto)
add_subdirectory(src)

# This file compiles spdlog's headers for itself, so users link no spdlog and get none of its flags.
set_source_files_properties(src/base/log.cc PROPERTIES
  COMPILE_DEFINITIONS $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_COMPILE_DEFINITIONS>)
target_include_directories(muster SYSTEM PRIVATE
  $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>)

if(MUSTER_BUILD_COMMAND OR MUSTER_BUILD_TESTS)
  add_subdirectory(src/cli)
endif()
if(MUSTER_INSTALL)
  include(cmake/Install.cmake)
endif()
if(MUSTER_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Deb.cmake)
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
