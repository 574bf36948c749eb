# Test-only libraries: csrc/cuda on the emulator, and sanitized builds of it and of csrc/cpu.
cmake_minimum_required(VERSION 3.25)
project(rcnn_ops_emulator LANGUAGES CXX)

include_directories(.) # first, so that its cuda/runtime.cuh wins
include(../../cmake/ops.cmake)
add_compile_options(-O1 -Wno-unknown-pragmas -Wno-psabi)
target_compile_options(ops PRIVATE -O0)
find_package(Boost CONFIG REQUIRED COMPONENTS context)

file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS "${CSRC}/cuda/*.cu")
set_source_files_properties(${CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
file(GLOB CPU_SOURCES CONFIGURE_DEPENDS "${CSRC}/cpu/*.cpp")

add_library(emulator OBJECT scheduler.cpp backend.cpp)
target_link_libraries(emulator PUBLIC Boost::context)

add_ops_library(emulated ${CUDA_SOURCES})
add_ops_library(emulated_sanitized ${CUDA_SOURCES})
add_ops_library(cpu_sanitized ${CPU_SOURCES} "${CSRC}/backends/cpu.cpp")
target_compile_options(cpu_sanitized PRIVATE -march=native)
add_executable(planted_bugs planted_bugs.cpp)

foreach(target emulated emulated_sanitized planted_bugs)
  target_link_libraries(${target} PRIVATE emulator)
endforeach()
foreach(target emulated_sanitized cpu_sanitized planted_bugs)
  set(checks -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(${target} PRIVATE ${checks} -g1)
  target_link_options(${target} PRIVATE ${checks})
endforeach()
