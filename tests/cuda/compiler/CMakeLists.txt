if(NOT SLW_HAVE_CUDA_LIBRARY)
  return()
endif()

add_library(faulty_kernels OBJECT faulty.cu)
set_target_properties(faulty_kernels PROPERTIES CUDA_ARCHITECTURES 80)

slw_add_script_test(cuda_compiler check.sh $<TARGET_FILE:slimwire_cuda> ${CMAKE_CUDA_ARCHITECTURES})
slw_add_script_test(cuda_compiler_faults faults.sh $<TARGET_OBJECTS:faulty_kernels>)

get_filename_component(toolkit ${CMAKE_CUDA_COMPILER} DIRECTORY)
set_property(TEST cuda_compiler cuda_compiler_faults PROPERTY LABELS cuda compiler)
set_property(TEST cuda_compiler cuda_compiler_faults APPEND PROPERTY ENVIRONMENT_MODIFICATION
             PATH=path_list_append:${toolkit} PATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/cuda/nvidia/cu13/bin)
