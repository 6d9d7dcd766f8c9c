# Real etcd members, child processes and network faults, for tests and benchmarks. It does not
# use muster, so a fault in muster cannot hide itself.
add_library(muster_test_support STATIC
  certificates.cc
  etcd_cluster.cc
  etcd_programs.cc
  etcd_proxy.cc
  eventually.cc
  http2_splitter.cc
  port.cc
  process.cc
  relay.cc
  relay_side.cc
  scenario.cc
  socket.cc
  temp_dir.cc
  test_etcd.cc)
muster_configure_target(muster_test_support)
target_compile_options(muster_test_support PRIVATE -O1)
target_include_directories(muster_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(muster_test_support PUBLIC Threads::Threads)
