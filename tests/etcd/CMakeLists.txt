muster_test(etcd
  SOURCES
    audit_test.cc
    endpoints_test.cc
    exactly_once_test.cc
    failover_test.cc
    fixtures.cc
    interop_test.cc
    lifetime_test.cc
    restart_test.cc
    security_test.cc
    watch_test.cc
  TIMEOUT 240)
