# What is installed: into a wheel under scikit-build-core, and otherwise under a prefix.
# The library looks for its programs beside itself and in ../libexec/kerngrad, so all may be moved.

if(SKBUILD)
    # A wheel holds no links, so the library has the one name.
    set_property(TARGET kerngrad_shared PROPERTY VERSION)
    set_property(TARGET kerngrad_shared PROPERTY SOVERSION)
    install(TARGETS kerngrad_shared kerngrad kerngrad-nvrtc DESTINATION kerngrad/native)
    install(PROGRAMS ${importer_path} DESTINATION kerngrad/native)
    return()
endif()

set_target_properties(kerngrad_shared PROPERTIES EXPORT_NAME kerngrad)
set_target_properties(kerngrad_static PROPERTIES EXPORT_NAME static)
install(TARGETS kerngrad_shared kerngrad_static EXPORT kerngrad DESTINATION lib
        INCLUDES DESTINATION include)
install(TARGETS kerngrad DESTINATION bin)
install(TARGETS kerngrad-nvrtc DESTINATION libexec/kerngrad)
install(PROGRAMS ${importer_path} DESTINATION libexec/kerngrad)
install(FILES include/kerngrad.h include/kerngrad.cuh DESTINATION include)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(kerngrad-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT kerngrad NAMESPACE kerngrad:: FILE kerngrad-targets.cmake
        DESTINATION lib/cmake/kerngrad)
install(FILES cmake/kerngrad-config.cmake ${PROJECT_BINARY_DIR}/kerngrad-config-version.cmake
        DESTINATION lib/cmake/kerngrad)

configure_file(cmake/kerngrad.pc.in kerngrad.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kerngrad.pc DESTINATION lib/pkgconfig)
