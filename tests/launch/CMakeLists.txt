if(SLW_HAVE_HWLOC)
  slw_add_script_test(launch_bind bind.sh)
  slw_add_script_test(launch_scripts scripts.sh)
endif()

if(SLW_HAVE_MPI AND NOT SLW_SANITIZE)
  slw_add_script_test(launch_netlab netlab.sh)
  set_tests_properties(launch_netlab PROPERTIES LABELS netlab)
endif()
