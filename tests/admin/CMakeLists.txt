# A user's program that wants the etcd client and nothing else.
muster_program(client_only client_only.cc)
target_compile_options(admin_client_only PRIVATE -O0)

muster_test(admin PROGRAMS muster_cli admin_client_only SOURCES
  ../etcd/fixtures.cc
  cluster_test.cc
  connections_test.cc
  dns_server.cc
  users_test.cc)
# For dns_server.cc.
target_link_options(admin_test PRIVATE LINKER:--wrap=__res_ninit)
