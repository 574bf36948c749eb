# What every native library shares: the torch-facing ops and the way they are linked.
# The wheel's libraries and the tests' emulated one are all made by add_ops_library().

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SKIP_RPATH ON)
get_filename_component(CSRC "${CMAKE_CURRENT_LIST_DIR}/../csrc" ABSOLUTE)
include_directories("${CSRC}")

# Without fused multiply-adds, every instruction set and the GPU round alike.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-Wall;-Wextra>")
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>:-Wno-bitwise-instead-of-logical>)

# Only torch's headers are needed: the ops use its stable ABI, as of 2.10.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# conda keeps them with the environment's other headers.
find_path(TORCH_INCLUDE torch/csrc/stable/c/shim.h NO_DEFAULT_PATH NO_CACHE
          PATHS "${TORCH_ROOT}/include" "${TORCH_ROOT}/../../../../include")
if(NOT TORCH_INCLUDE)
  message(FATAL_ERROR "rcnn_ops needs torch 2.10 or later; ${TORCH_ROOT} is older")
endif()
add_library(torch_headers INTERFACE)
target_include_directories(torch_headers SYSTEM INTERFACE "${TORCH_INCLUDE}")
target_compile_definitions(torch_headers INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)

# Only their names stay in our libraries. The loader then binds those names to whichever torch the
# program has imported. On Linux, empty stand-ins do.
if(APPLE)
  add_library(torch_cpu INTERFACE)
  target_link_libraries(torch_cpu INTERFACE "${TORCH_ROOT}/lib/libtorch_cpu.dylib")
else()
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(torch_cpu SHARED EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  add_library(torch_cuda SHARED EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
endif()

file(GLOB OPS_SOURCES CONFIGURE_DEPENDS "${CSRC}/ops/*.cpp")
add_library(ops OBJECT ${OPS_SOURCES})
target_link_libraries(ops PUBLIC torch_headers)

# Exporting nothing else keeps one library's AVX-512 copy of an inline function out of another.
if(APPLE)
  set(OPS_LINK_OPTIONS "LINKER:-exported_symbol,_rcnn_ops_*")
else()
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: rcnn_ops_*; local: *; };\n")
  set(OPS_LINK_OPTIONS LINKER:--no-as-needed "LINKER:--version-script=${CMAKE_BINARY_DIR}/exports.map")
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(_LIBCPP_VERSION version HAS_OTHER_RUNTIME_THAN_TORCH)
  if(HAS_OTHER_RUNTIME_THAN_TORCH) # torch catches our exceptions, so its runtime must throw them
    list(APPEND OPS_LINK_OPTIONS -l:libstdc++.so.6 -l:libgcc_s.so.1)
  endif()
endif()

function(add_ops_library name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "librcnn_")
  target_link_options(${name} PRIVATE ${OPS_LINK_OPTIONS})
  target_link_libraries(${name} PRIVATE ops torch_cpu ${CMAKE_DL_LIBS})
endfunction()
