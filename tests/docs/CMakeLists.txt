# The manual's C++ is compiled, its first program is run, and its links, flags and stored formats
# are checked.
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
set(python ${Python3_EXECUTABLE} -B)

file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT extracted.stamp BYPRODUCTS readme.cc snippets.cc
  COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/extract_cpp.py ${PROJECT_SOURCE_DIR} .
  COMMAND ${CMAKE_COMMAND} -E touch extracted.stamp
  DEPENDS extract_cpp.py manual.py ${PROJECT_SOURCE_DIR}/README.md ${pages}
  COMMENT "Extracting the manual's C++"
  VERBATIM)
add_custom_target(docs_extracted DEPENDS extracted.stamp)

muster_program(readme readme.cc)

add_library(docs_snippets OBJECT snippets.cc)
muster_configure_target(docs_snippets)
# A snippet may end at the result that it shows how to get.
target_compile_options(docs_snippets PRIVATE -O0 -Wno-unused -Wno-unused-parameter)
target_include_directories(docs_snippets PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(docs_snippets PRIVATE muster::muster muster_test_support GTest::gtest)

muster_test(docs PROGRAMS docs_readme muster_cli SOURCES on_etcd_test.cc)
target_compile_definitions(docs_test PRIVATE PYTHON_PATH="${Python3_EXECUTABLE}"
  WALKTHROUGH_PATH="${PROJECT_SOURCE_DIR}/docs/walkthrough.md"
  READ_KEYS_PATH="${CMAKE_CURRENT_SOURCE_DIR}/read_keys.py")
add_dependencies(docs_readme docs_extracted)
add_dependencies(docs_snippets docs_extracted)
add_dependencies(docs_test docs_snippets)

foreach(suite Extraction Links Flags Messages)
  add_test(NAME docs.${suite} COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/pages_test.py ${suite})
  set_tests_properties(docs.${suite} PROPERTIES LABELS docs TIMEOUT 120
    ENVIRONMENT "MUSTER_CLI_PATH=$<TARGET_FILE:muster_cli>;CXX=${CMAKE_CXX_COMPILER}")
endforeach()
