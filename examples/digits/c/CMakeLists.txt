# cmake -B build -DCMAKE_PREFIX_PATH=FOLDER && cmake --build build, where FOLDER holds libtw's include and lib.
cmake_minimum_required(VERSION 3.15)
project(demo C)

find_package(tw 0.2 REQUIRED)

add_executable(demo demo.c)
target_link_libraries(demo PRIVATE tw::tw)

# This program runs where libtw is not installed.
if(TARGET tw::static)
  add_executable(demo-static demo.c)
  target_link_libraries(demo-static PRIVATE tw::static)
endif()
