muster_program(make_snapshot make_snapshot.cc)
add_library(compatibility_snapshot STATIC snapshot.cc)
muster_configure_target(compatibility_snapshot)
target_link_libraries(compatibility_snapshot PUBLIC muster::muster muster_test_support absl::str_format)
target_link_libraries(compatibility_make_snapshot PRIVATE compatibility_snapshot)
foreach(target make_snapshot snapshot)
  target_compile_options(compatibility_${target} PRIVATE -O0)
endforeach()

muster_test(compatibility SOURCES stored_test.cc LIBRARIES compatibility_snapshot)
target_compile_definitions(compatibility_test PRIVATE
  SNAPSHOT_PATH="${CMAKE_CURRENT_SOURCE_DIR}/99650db.txt")
