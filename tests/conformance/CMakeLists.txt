muster_test(conformance SOURCES equivalence_test.cc features_test.cc requests_test.cc watches_test.cc)
