if(SLW_HAVE_HWLOC)
  slw_add_script_test(launch_bind bind.sh)
  slw_add_script_test(launch_scripts scripts.sh)
endif()
