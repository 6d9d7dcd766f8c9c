include(${PROJECT_SOURCE_DIR}/cmake/Testing.cmake)

# Every folder with a CMakeLists.txt is an area, so none can be left out by mistake.
file(GLOB areas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM areas REPLACE "/CMakeLists.txt$" "")
list(REMOVE_ITEM areas support)
foreach(area IN LISTS areas)
  add_subdirectory(${area})
endforeach()
