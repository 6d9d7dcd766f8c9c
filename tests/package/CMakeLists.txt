# The cheap checks of the install. scripts/test-packaging has those that build muster again.

add_executable(package_run_job run_job.cc)
muster_configure_target(package_run_job)
set_target_properties(package_run_job PROPERTIES OUTPUT_NAME run_job)
target_compile_options(package_run_job PRIVATE -O0)
target_link_libraries(package_run_job PRIVATE muster_test_support)

# Never built: it tells clang-tidy and editors how these files compile.
add_library(package_consumer OBJECT EXCLUDE_FROM_ALL
  consumer/loader.cc consumer/main.cc consumer/node.cc consumer/own_spdlog.cc)
muster_configure_target(package_consumer)
target_link_libraries(package_consumer PRIVATE muster::muster)

# A library with a sanitizer links only into programs that have the same one.
if(MUSTER_SANITIZE OR NOT (PROJECT_IS_TOP_LEVEL AND MUSTER_INSTALL AND MUSTER_BUILD_COMMAND))
  return()
endif()

set(cases
  EachHeaderStopsCxx17WithOneMessage
  FindPackageLeavesTheCallerAlone
  FindPackageSaysWhyItRefuses
  FindPackageWorksBesideAnotherCopyOfEtcdsStubs
  InstallsOnlyWhatIsPublic
  LogsBesideTheProgramsOwnSpdlog
  PkgConfigLinks
  SubprojectLeavesTheParentAlone)
# A .deb can depend only on Debian's own libraries.
if(EXISTS /etc/debian_version AND gRPC_DIR MATCHES "^(/usr)?/lib/")
  list(APPEND cases DebHoldsTheSameFilesAndNamesItsNeeds)
endif()

foreach(case IN LISTS cases)
  add_test(NAME package.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_BINARY_DIR} ${case})
  set_tests_properties(package.${case} PROPERTIES
    LABELS package TIMEOUT 600 ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
