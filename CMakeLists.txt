# Builds the library, the command, the importer, the examples and the C tests.
# The Makefile finds or installs the tools first; use this file directly where they are present.
cmake_minimum_required(VERSION 3.16)

file(STRINGS include/kerngrad.h version REGEX "^#define KG_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(kerngrad VERSION ${version} LANGUAGES C)

option(KERNGRAD_SANITIZE "Build the library and its tests with ASan and UBSan" OFF)
option(KERNGRAD_WERROR "Treat compiler warnings as errors" OFF)
set(KERNGRAD_IMPORTER "" CACHE FILEPATH "An importer to use instead of building one")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Assertions stay on in every build: a stop is better than a wrong gradient.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
add_compile_definitions(_GNU_SOURCE)
if(APPLE)
    add_compile_options("SHELL:-include ${PROJECT_SOURCE_DIR}/src/base/darwin.h")
endif()
add_compile_options(-Wall -Wextra $<$<BOOL:${KERNGRAD_WERROR}>:-Werror>)

# ---- The importer: the only part that links LLVM ----

set(importer_path ${PROJECT_BINARY_DIR}/kerngrad-import)
set(llvm_major 19) # for advice, where the importer is not built here
if(KERNGRAD_IMPORTER)
    set(importer_path ${KERNGRAD_IMPORTER})
else()
    if(DEFINED ENV{KERNGRAD_LLVM_CONFIG})
        set(KERNGRAD_LLVM_CONFIG $ENV{KERNGRAD_LLVM_CONFIG} CACHE FILEPATH "LLVM's llvm-config")
    endif()
    add_subdirectory(src/import)
    get_directory_property(llvm_major DIRECTORY src/import DEFINITION llvm_major)
endif()

# ---- The program in which NVRTC runs ----

add_executable(kerngrad-nvrtc src/nvrtc/main.c src/base/error.c src/base/file.c)
target_include_directories(kerngrad-nvrtc PRIVATE include src)
target_link_libraries(kerngrad-nvrtc PRIVATE ${CMAKE_DL_LIBS})

# ---- The library ----

if(KERNGRAD_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)

# Libraries of which only a header is needed: each adds its folder to `header_folders`.
function(require_header variable header package)
    find_path(${variable} ${header} HINTS ENV CPATH)
    if(NOT ${variable})
        message(FATAL_ERROR "${header} is missing; install ${package}, or build with `make`")
    endif()
    set(header_folders ${header_folders} ${${variable}} PARENT_SCOPE)
endfunction()
require_header(XXHASH_INCLUDE_DIR xxhash.h libxxhash-dev)
require_header(DLPACK_INCLUDE_DIR dlpack/dlpack.h libdlpack-dev)

set(layers base ir analysis opt ad plan lower emit host explain device runtime
           array formula tape check)
list(TRANSFORM layers REPLACE ".+" "src/\\0/*.c" OUTPUT_VARIABLE patterns)
file(GLOB library_sources CONFIGURE_DEPENDS ${patterns})

set(support_folder ${PROJECT_SOURCE_DIR}/src/host/support)
set(support_source ${PROJECT_BINARY_DIR}/host_support.c)
file(GLOB support_files CONFIGURE_DEPENDS ${support_folder}/*.h)
add_custom_command(OUTPUT ${support_source} DEPENDS src/host/embed.cmake ${support_files} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -D FOLDER=${support_folder} -D OUTPUT=${support_source}
                           -P ${PROJECT_SOURCE_DIR}/src/host/embed.cmake)

add_library(kerngrad_core OBJECT ${library_sources} ${support_source})
target_include_directories(kerngrad_core PRIVATE include src)
target_include_directories(kerngrad_core SYSTEM PRIVATE ${header_folders})
if(NOT SKBUILD) # a wheel's build folder is temporary, and anyone could make it again
    set(built_importer ${importer_path})
    set(built_nvrtc ${PROJECT_BINARY_DIR}/kerngrad-nvrtc)
endif()
set_property(SOURCE src/runtime/import.c PROPERTY COMPILE_DEFINITIONS
             KG_LLVM_MAJOR="${llvm_major}" KG_IMPORTER_PATH="${built_importer}")
set_property(SOURCE src/device/nvrtc.c PROPERTY COMPILE_DEFINITIONS
             KG_NVRTC_PROGRAM_PATH="${built_nvrtc}")
# At -O2, gcc leaves the interpreter's loops over threads without vectors.
file(GLOB interpreter_sources src/check/*.c)
set_source_files_properties(${interpreter_sources} PROPERTIES
                            COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
set_target_properties(kerngrad_core PROPERTIES C_VISIBILITY_PRESET hidden
                                               POSITION_INDEPENDENT_CODE ON)

add_library(kerngrad_static STATIC $<TARGET_OBJECTS:kerngrad_core>)
add_library(kerngrad_shared SHARED $<TARGET_OBJECTS:kerngrad_core>)
foreach(library kerngrad_static kerngrad_shared)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME kerngrad)
    add_dependencies(${library} kerngrad-nvrtc)
endforeach()
set_target_properties(kerngrad_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                                 SOVERSION ${PROJECT_VERSION_MAJOR})
if(NOT APPLE) # whose linker refuses undefined symbols unasked
    target_link_options(kerngrad_shared PRIVATE LINKER:--no-undefined)
endif()

# ---- The command and the examples, which see the public header alone ----

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(kerngrad ${command_sources})
target_link_libraries(kerngrad PRIVATE kerngrad_static)

include(cmake/install.cmake)
if(SKBUILD)
    return()
endif()

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
    get_filename_component(example ${source} NAME_WE)
    add_executable(${example} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${example} PRIVATE kerngrad_static m)
    list(APPEND examples ${example})
endforeach()

# ---- The C tests: `--target unit_tests` builds them all into unit/, and ctest runs them ----

find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
    message(STATUS "cmocka is missing, so the C tests are left out")
    return()
endif()

enable_testing()
add_custom_target(unit_tests)
set(demo_arguments examples/softmax.cu)
foreach(example ${examples})
    add_dependencies(unit_tests ${example})
    add_test(NAME ${example} COMMAND ${example} ${${example}_arguments}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
file(GLOB test_sources CONFIGURE_DEPENDS tests/unit/test_*.c)
if(APPLE)
    list(FILTER test_sources EXCLUDE REGEX test_endurance) # it reads /proc
endif()
foreach(source ${test_sources})
    get_filename_component(test ${source} NAME_WE)
    add_executable(${test} EXCLUDE_FROM_ALL ${source})
    target_include_directories(${test} PRIVATE src)
    target_include_directories(${test} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR} ${header_folders})
    target_compile_definitions(${test} PRIVATE KG_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_link_libraries(${test} PRIVATE kerngrad_static ${CMOCKA_LIBRARY})
    set_target_properties(${test} PROPERTIES RUNTIME_OUTPUT_DIRECTORY unit)
    add_dependencies(unit_tests ${test})
    add_test(NAME ${test} COMMAND ${test} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
add_subdirectory(tests/parsers)
