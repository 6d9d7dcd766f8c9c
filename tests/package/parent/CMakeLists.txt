# A project that is only configured. It takes muster from the folder FROM_SOURCE if that is set, and
# otherwise as a package, and fails if that changed anything of its own.
cmake_minimum_required(VERSION 3.22)
project(parent LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(BUILD_SHARED_LIBS ON)
set(CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR})
enable_testing()

macro(find_grpc)
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
endmacro()

if(GRPC_FIRST)
  find_grpc()
endif()

# Lists the variables and the folder's flags as NAME=VALUE. Left out are muster's own, and the cache
# entries in which CMake remembers where it found libraries.
function(describe_state result)
  get_cmake_property(_names VARIABLES)
  get_cmake_property(_cached CACHE_VARIABLES)
  list(FILTER _cached EXCLUDE REGEX "^(BUILD|CMAKE|CPACK|CTEST)_")
  list(REMOVE_ITEM _names ${_cached} ARGV ARGV0 result before
       c-ares_FOUND CMAKE_HAVE_LIBC_PTHREAD CMAKE_PARENT_LIST_FILE)
  list(FILTER _names EXCLUDE REGEX "^(muster_|MUSTER_|CMAKE_MATCH_)")
  foreach(_name IN LISTS _names)
    string(REPLACE ";" "," _value "${${_name}}")
    list(APPEND _state "${_name}=${_value}")
  endforeach()
  foreach(_name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(_value ${_name})
    list(APPEND _state "${_name}=${_value}")
  endforeach()
  set(${result} "${_state}" PARENT_SCOPE)
endfunction()

describe_state(before)
if(FROM_SOURCE)
  add_subdirectory(${FROM_SOURCE} muster)
else()
  find_package(muster ${WANTED_VERSION} REQUIRED)
  find_package(muster REQUIRED)
endif()
describe_state(after)

set(added ${after})
list(REMOVE_ITEM added ${before})
list(REMOVE_ITEM before ${after})
if(added OR before)
  list(JOIN added "\n  " added)
  list(JOIN before "\n  " before)
  message(FATAL_ERROR "muster changed the project from\n  ${before}\nto\n  ${added}")
endif()

# The project can still find these for itself.
find_grpc()
find_package(spdlog CONFIG REQUIRED)

get_target_property(type muster::muster TYPE)
if(NOT type STREQUAL "STATIC_LIBRARY")
  message(FATAL_ERROR "muster is a ${type}")
endif()

add_library(user ../consumer/node.cc)
target_link_libraries(user PRIVATE muster::muster)
