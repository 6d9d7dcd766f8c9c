# fuzzer.cc needs clang to be of use, and scripts/fuzz builds that. Here it is only kept compiling.
muster_test(fuzz SOURCES
  fuzzer.cc http_targets.cc record_targets.cc replay_test.cc text_targets.cc)
target_compile_definitions(fuzz_test PRIVATE FINDS_PATH="${CMAKE_CURRENT_SOURCE_DIR}/finds")
