muster_test(dashboard PROGRAMS muster_cli SOURCES browser.cc page_test.cc server_test.cc)
target_compile_definitions(dashboard_test PRIVATE
  PROMETHEUS_EXAMPLES_PATH="${PROJECT_SOURCE_DIR}/examples/prometheus")
