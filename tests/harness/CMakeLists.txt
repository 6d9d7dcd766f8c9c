# Tests of tests/support: a fault that is not really injected would let other tests pass for nothing.
muster_test(harness SOURCES harness_test.cc)
