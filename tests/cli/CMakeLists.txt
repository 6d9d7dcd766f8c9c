muster_test(cli PROGRAMS muster_cli SOURCES
  connection_test.cc
  finding_test.cc
  keys_test.cc
  recipes_test.cc)
target_compile_definitions(cli_test PRIVATE SOURCE_PATH="${PROJECT_SOURCE_DIR}")
