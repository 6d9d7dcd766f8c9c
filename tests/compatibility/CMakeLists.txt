# frozen/ holds what users of earlier versions rely on. Its files are never edited.
muster_program(public_api frozen/public_api.cc)
muster_program(make_snapshot make_snapshot.cc)
add_library(compatibility_snapshot STATIC snapshot.cc)
muster_configure_target(compatibility_snapshot)
target_link_libraries(compatibility_snapshot PUBLIC muster::muster muster_test_support absl::str_format)
target_link_libraries(compatibility_make_snapshot PRIVATE compatibility_snapshot)
foreach(target public_api make_snapshot snapshot)
  target_compile_options(compatibility_${target} PRIVATE -O0)
endforeach()

muster_test(compatibility
  SOURCES frozen_test.cc stored_test.cc
  LIBRARIES compatibility_snapshot
  PROGRAMS compatibility_public_api muster_cli)
target_compile_definitions(compatibility_test PRIVATE
  FROZEN_PATH="${CMAKE_CURRENT_SOURCE_DIR}/frozen")
