muster_program(soak activities.cc faulty_cluster.cc gauges.cc rounds.cc soak.cc)
target_compile_options(soak_soak PRIVATE -O0)
target_link_libraries(soak_soak PRIVATE muster_test_support)

muster_test(soak SOURCES soak_test.cc PROGRAMS soak_soak TIMEOUT 300)
