muster_test(http PROGRAMS muster_cli SOURCES
  budget_test.cc client_test.cc command_test.cc hosting_test.cc jobs_test.cc restart_test.cc server_test.cc
  token_test.cc torch_test.cc)
target_compile_definitions(http_test PRIVATE
  PADDLE_JOIN_PATH="${CMAKE_CURRENT_SOURCE_DIR}/paddle_join.py")
