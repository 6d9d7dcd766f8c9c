muster_test(memory SOURCES simulated_store_test.cc)
