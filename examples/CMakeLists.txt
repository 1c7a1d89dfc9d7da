# source DIR/set_env.sh && cmake -S examples -B build && cmake --build build && build/cast
cmake_minimum_required(VERSION 3.14)
project(softcann_examples C)

if(NOT DEFINED ENV{ASCEND_HOME_PATH})
  message(FATAL_ERROR "Source set_env.sh first, from CANN or from the folder that `softcann sdk` built.")
endif()
set(ASCEND "$ENV{ASCEND_HOME_PATH}")

add_executable(cast cast.c)
target_include_directories(cast PRIVATE "${ASCEND}/include")
target_link_libraries(cast PRIVATE
  "${ASCEND}/lib64/libascendcl.so" "${ASCEND}/lib64/libnnopbase.so" "${ASCEND}/lib64/libopapi_math.so")
