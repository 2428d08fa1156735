# Writes the files in FOLDER as the table kg_prelude_files, into the C source OUTPUT.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*)
set(rows "")
foreach(name ${names})
    file(READ ${FOLDER}/${name} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(APPEND rows "    {\"${name}\", \"${bytes}\"},\n")
endforeach()
file(WRITE ${OUTPUT}
     "/* Made by embed.cmake. */\n#include \"import/prelude.h\"\n\n"
     "const kg_embedded_file kg_prelude_files[] = {\n${rows}    {NULL, NULL},\n};\n")
