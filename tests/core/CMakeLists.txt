muster_test(core SOURCES retry_test.cc text_test.cc)
