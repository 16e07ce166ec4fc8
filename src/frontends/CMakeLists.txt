foreach(frontend cpp c cli library tf_compat)
  add_subdirectory(${frontend})
endforeach()
