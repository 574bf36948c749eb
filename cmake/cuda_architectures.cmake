# Sets CMAKE_CUDA_ARCHITECTURES: from TORCH_CUDA_ARCH_LIST, else the GPUs present, else a default.

set(requested "$ENV{TORCH_CUDA_ARCH_LIST}")
if(requested STREQUAL "")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE requested RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0 OR NOT requested MATCHES "[0-9]\\.[0-9]")
    set(requested "7.5 8.0 9.0+PTX")
  endif()
endif()

# The names that torch accepts in the list, for the cards that CUDA 13 supports.
string(REPLACE "Turing" "7.5+PTX" requested "${requested}")
string(REPLACE "Ampere" "8.0 8.6+PTX" requested "${requested}")
string(REPLACE "Ada" "8.9+PTX" requested "${requested}")
string(REPLACE "Hopper" "9.0+PTX" requested "${requested}")
string(REPLACE "Blackwell" "10.0 12.0+PTX" requested "${requested}")

string(REGEX MATCHALL "[^ ,;\r\n]+" requested "${requested}")
set(CMAKE_CUDA_ARCHITECTURES "")
foreach(entry IN LISTS requested)
  if(NOT entry MATCHES "^([0-9]+)\\.([0-9][af]?)(\\+PTX)?$")
    message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST has '${entry}', expected entries like 8.6 or 9.0+PTX")
  endif()
  list(APPEND CMAKE_CUDA_ARCHITECTURES "${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real")
  if(CMAKE_MATCH_3)
    list(APPEND CMAKE_CUDA_ARCHITECTURES "${CMAKE_MATCH_1}${CMAKE_MATCH_2}-virtual")
  endif()
endforeach()
list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
