/* Running the clang that matches the linked LLVM on source in the request's language, with
 * the prelude. */
#ifndef KG_IMPORT_CLANG_H
#define KG_IMPORT_CLANG_H

#include "import/request.h"

/* In the request's folder, and searched last. It lies deep enough for an include to climb from it
 * KG_STAND_IN_DEPTH times with "..". */
#define KG_STAND_IN_FOLDER "missing/1/2/3/4/"
enum { KG_STAND_IN_DEPTH = 4 };

typedef enum kg_clang_job {
    KG_CLANG_COMPILE,          /* to bitcode */
    KG_CLANG_FIND_INCLUDES,    /* also those that do not exist */
    KG_CLANG_PREPROCESS,       /* with line markers */
    KG_CLANG_COMPILE_EXPANDED, /* text that is preprocessed already, to bitcode */
} kg_clang_job;

typedef struct kg_clang_result {
    bool succeeded;
    const char *output; /* the path of the bitcode or of the text */
    const char *log;
    kg_strings includes; /* every file that was read, as clang spells it */
} kg_clang_result;

/* `first`, unless NULL, is read ahead of `source`. Raises an error if clang cannot be run. */
kg_clang_result kg_run_clang(const kg_request *request, kg_clang_job job, const char *first,
                             const char *source);

#endif
