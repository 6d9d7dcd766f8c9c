muster_test(core SOURCES loop_test.cc retry_test.cc text_test.cc)
