# One muster_program(NAME SOURCE...) line for each benchmark. Its target, bench_NAME, can link
# muster_test_support for real etcd members.
