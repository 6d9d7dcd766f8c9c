# Tests of tests/support: a fault that is not really injected would let other tests pass for nothing.
muster_test(harness SOURCES harness_test.cc layers_test.cc)
target_compile_definitions(harness_test PRIVATE
  CHECK_LAYERS_PATH="${PROJECT_SOURCE_DIR}/scripts/check-layers")
