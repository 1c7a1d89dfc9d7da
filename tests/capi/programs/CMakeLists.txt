# Finds the tree as CANN's documented CMake file does: through ASCEND_CUSTOM_PATH, and each library by full path.
cmake_minimum_required(VERSION 3.14)
project(operators CXX)
add_compile_options(-std=c++11 -Wall -Wextra -Werror -pedantic)
set(ROOT "$ENV{ASCEND_CUSTOM_PATH}")
add_executable(operators operators.cpp)
target_include_directories(operators PRIVATE "${ROOT}/include" "${ROOT}/include/aclnn")
target_link_libraries(operators PRIVATE
  "${ROOT}/lib64/libascendcl.so" "${ROOT}/lib64/libnnopbase.so" "${ROOT}/lib64/libopapi.so")
