include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The stand-ins lie in folders of Runnel's own, so that installing can never replace or hide a real libtensorflow
# or tensorflow_model_server.
set(compat_libraries ${CMAKE_INSTALL_LIBDIR}/runnel/tf-compat)
set(compat_headers ${CMAKE_INSTALL_INCLUDEDIR}/runnel/tf-compat)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Runnel)
set(RUNNEL_PYTHON_DIR lib/python3/dist-packages CACHE STRING "Where the Python package goes, under the prefix")

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(runnel PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
set_target_properties(runnel_tensorflow runnel_tensorflow_framework tensorflow_model_server
  PROPERTIES INSTALL_RPATH $ORIGIN/../..)

install(TARGETS runnel)
install(TARGETS runnel_library EXPORT RunnelTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS runnel_tensorflow EXPORT RunnelTargets DESTINATION ${compat_libraries}
        INCLUDES DESTINATION ${compat_headers})
install(TARGETS runnel_tensorflow_framework tensorflow_model_server DESTINATION ${compat_libraries})
install(DIRECTORY ../include/runnel TYPE INCLUDE)
install(DIRECTORY ../include/tf-compat/ DESTINATION ${compat_headers})
install(DIRECTORY ../python/runnel DESTINATION ${RUNNEL_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)

install(EXPORT RunnelTargets NAMESPACE Runnel:: FILE RunnelConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(RunnelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/RunnelConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(runnel.pc.in runnel.pc @ONLY)
configure_file(tensorflow.pc.in tensorflow.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/runnel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorflow.pc DESTINATION ${compat_libraries}/pkgconfig)

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc/runnel)
install(FILES runnel.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES completion.bash RENAME runnel DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions)
install(FILES ../README.md ../SECURITY.md ../CHANGELOG.md DESTINATION ${documents})
install(FILES ../LICENSE RENAME copyright DESTINATION ${documents})
install(DIRECTORY ../docs DESTINATION ${documents})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME runnel)
  set(CPACK_PACKAGE_CONTACT "The Runnel project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "small, fast runtime for TensorFlow graphs")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
      "Runs SavedModels without TensorFlow, and serves as a task of a TensorFlow\ncluster. It has libraries for C++, C and Python.")
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # ICU, libcurl and SQLite are loaded on first use, so no scan of the binaries finds them.
  find_package(ICU REQUIRED COMPONENTS uc)
  string(REGEX MATCH "^[0-9]+" icu_major ${ICU_VERSION})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libicu${icu_major}, libcurl4, libsqlite3-0")
  # For the Python package, --transport ucx and --device hexagon.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3-numpy, libucx0, qemu-user")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/triggers)
  include(CPack)
endif()
