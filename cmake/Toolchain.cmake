# Settings for the whole build. They apply only when muster is the top-level project.

include(CheckLinkerFlag)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(MUSTER_CCACHE ccache)
if(MUSTER_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${MUSTER_CCACHE})
endif()

foreach(linker mold lld)
  check_linker_flag(CXX -fuse-ld=${linker} MUSTER_HAVE_${linker})
  if(MUSTER_HAVE_${linker})
    add_link_options(-fuse-ld=${linker})
    break()
  endif()
endforeach()
# gRPC names about eighty shared libraries, and each one that is loaded slows a program's start.
add_link_options(LINKER:--as-needed)

set(MUSTER_SANITIZE "" CACHE STRING "Passed to -fsanitize=, such as address,undefined or thread")
if(MUSTER_SANITIZE)
  add_compile_options(-fsanitize=${MUSTER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${MUSTER_SANITIZE})
endif()
if(MUSTER_SANITIZE MATCHES "thread")
  # Otherwise the system's gRPC calls our instrumented copies of inline functions, under locks that
  # ThreadSanitizer cannot see, and each such call is reported as a race.
  add_compile_options(-fvisibility=hidden)
endif()
