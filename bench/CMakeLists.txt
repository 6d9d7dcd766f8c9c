# One muster_program(NAME SOURCE...) line for each benchmark. Its target, bench_NAME, can link
# muster_test_support for real etcd members.

muster_program(parked_waiters parked_waiters.cc)
target_link_libraries(bench_parked_waiters PRIVATE muster_test_support)
target_compile_definitions(bench_parked_waiters PRIVATE MUSTER_CLI_PATH="$<TARGET_FILE:muster_cli>")
add_dependencies(bench_parked_waiters muster_cli)

muster_program(recovery recovery.cc)
target_link_libraries(bench_recovery PRIVATE muster_test_support)
