# find_package(kerngrad) gives the shared library as kerngrad::kerngrad, and kerngrad::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/kerngrad-targets.cmake)
