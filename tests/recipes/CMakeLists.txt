if(MUSTER_BUILD_EXAMPLES)
  set(example_programs examples_election examples_registry)
  set(example_tests examples_test.cc)
endif()
muster_test(recipes PROGRAMS muster_cli ${example_programs} SOURCES
  ${example_tests}
  faults_test.cc
  lease_news_test.cc
  lock_command_test.cc
  lock_test.cc
  parameter_servers_test.cc
  registry_test.cc
  services_command_test.cc
  session_lock_test.cc)
