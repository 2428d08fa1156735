# Builds kerngrad-import against the LLVM that llvm-config describes, with the prelude inside.
find_program(KERNGRAD_LLVM_CONFIG
             NAMES llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config
             DOC "The llvm-config of LLVM 19 to 22")
if(NOT KERNGRAD_LLVM_CONFIG)
    message(FATAL_ERROR "LLVM is missing; install llvm-19-dev and clang-19, or build with `make`")
endif()

function(ask_llvm variable)
    execute_process(COMMAND ${KERNGRAD_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
                    OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
    if(failed)
        message(FATAL_ERROR "`${KERNGRAD_LLVM_CONFIG} ${ARGN}` failed; install LLVM 19 to 22")
    endif()
    set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

ask_llvm(llvm_version --version)
string(REGEX MATCH "^[0-9]+" llvm_major "${llvm_version}")
if(llvm_major LESS 19 OR llvm_major GREATER 22)
    message(FATAL_ERROR "${KERNGRAD_LLVM_CONFIG} is LLVM ${llvm_version}, but 19 to 22 is needed; "
                        "set KERNGRAD_LLVM_CONFIG")
endif()
ask_llvm(llvm_headers --includedir)
ask_llvm(llvm_programs --bindir)
ask_llvm(llvm_folder --libdir)
ask_llvm(llvm_libraries --link-shared --libs)
separate_arguments(llvm_libraries)

file(GLOB_RECURSE prelude_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/prelude/*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/prelude_files.c)
add_custom_command(OUTPUT ${embedded} DEPENDS embed.cmake ${prelude_files} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -D FOLDER=${PROJECT_SOURCE_DIR}/prelude
                           -D OUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)

find_path(XXHASH_INCLUDE_DIR xxhash.h HINTS ENV CPATH)
file(GLOB importer_sources CONFIGURE_DEPENDS *.c ../base/*.c ../ir/*.c)
add_executable(kerngrad-import ${importer_sources} ${embedded})
target_include_directories(kerngrad-import PRIVATE ${PROJECT_SOURCE_DIR}/include ..)
target_include_directories(kerngrad-import SYSTEM PRIVATE ${llvm_headers} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(kerngrad-import PRIVATE KG_LLVM_PROGRAMS="${llvm_programs}")
target_link_directories(kerngrad-import PRIVATE ${llvm_folder})
target_link_libraries(kerngrad-import PRIVATE ${llvm_libraries} ${CMAKE_DL_LIBS} m)
