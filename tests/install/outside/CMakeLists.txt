cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES C CXX)

find_package(slimwire 0.1 REQUIRED)
add_compile_options(-Wall -Wextra -Werror)

add_executable(frames frames.c)
target_link_libraries(frames PRIVATE slimwire::slimwire)

add_executable(average average.c)
target_link_libraries(average PRIVATE slimwire::mpi)

configure_file(average.c average.cpp COPYONLY)
add_executable(average_cxx ${CMAKE_CURRENT_BINARY_DIR}/average.cpp)
target_link_libraries(average_cxx PRIVATE slimwire::mpi)
