find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# muster_test(AREA SOURCES file... [LABELS label...] [LIBRARIES target...] [PROGRAMS target...]
#             [TIMEOUT seconds])
#
# Builds tests/AREA_test (target AREA_test) and makes each of its cases a ctest test named
# AREA.Suite.Case, with the label AREA. Each of PROGRAMS is built first, and its path is defined as
# the target's name in capitals plus _PATH: muster_cli gives MUSTER_CLI_PATH.
function(muster_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "SOURCES;LABELS;LIBRARIES;PROGRAMS")
  string(REGEX REPLACE "_test$" "" area ${name})
  set(target ${area}_test)
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()

  add_executable(${target} ${arg_SOURCES})
  muster_configure_target(${target})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Tests spend their time waiting, so optimising them would only slow the build.
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/proto)
  target_link_libraries(${target} PRIVATE
    muster::muster muster_test_support GTest::gmock_main ${MUSTER_PRIVATE_LIBRARIES}
    ${arg_LIBRARIES})
  target_compile_definitions(${target} PRIVATE TESTDATA_PATH="${CMAKE_CURRENT_SOURCE_DIR}/testdata")
  foreach(program IN LISTS arg_PROGRAMS)
    string(TOUPPER ${program} macro)
    target_compile_definitions(${target} PRIVATE ${macro}_PATH="$<TARGET_FILE:${program}>")
    add_dependencies(${target} ${program})
  endforeach()

  gtest_discover_tests(${target}
    TEST_PREFIX ${area}. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

  # gtest_discover_tests flattens lists in PROPERTIES, so a script sets them once tests are known.
  # The system's gRPC is not instrumented, which ThreadSanitizer has to be told.
  set(tsan "ignore_noninstrumented_modules=1 atexit_sleep_ms=0")
  set(labels ${area} ${arg_LABELS})
  # muster keeps its token in the home folder, so tests get their own. They keep the user's cache.
  set(home ${PROJECT_BINARY_DIR}/tests/home)
  file(MAKE_DIRECTORY ${home})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}_properties.cmake)
  file(CONFIGURE OUTPUT ${script} @ONLY CONTENT [[
set(cache "$ENV{XDG_CACHE_HOME}")
if(NOT cache)
  set(cache "$ENV{HOME}/.cache")
endif()
if(@target@_TESTS)
  set_tests_properties(${@target@_TESTS} PROPERTIES
    LABELS "@labels@"
    TIMEOUT @arg_TIMEOUT@
    ENVIRONMENT "HOME=@home@;XDG_CACHE_HOME=${cache};MUSTER_TOKEN=;MUSTER_TOKEN_FILE="
    ENVIRONMENT_MODIFICATION
      "TSAN_OPTIONS=string_prepend:@tsan@ ;UBSAN_OPTIONS=string_prepend:print_stacktrace=1 ;LSAN_OPTIONS=string_prepend:print_suppressions=0 suppressions=@PROJECT_SOURCE_DIR@/tests/leaks.supp ")
endif()
]])
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()
