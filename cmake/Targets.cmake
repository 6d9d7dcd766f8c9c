# The language level and warnings that all of muster's own targets share.
function(muster_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${MUSTER_WERROR}>:-Werror>)
endfunction()

# muster_program(NAME SOURCE...) builds an example or a benchmark against the public API. The
# program is NAME in the current build folder, and its target is <folder>_NAME.
function(muster_program name)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(target ${folder}_${name})
  add_executable(${target} ${ARGN})
  muster_configure_target(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${target} PRIVATE muster::muster)
endfunction()
