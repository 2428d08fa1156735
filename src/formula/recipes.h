/* The formula object, and the schedules that it keeps for the calls that it has seen. */
#ifndef KG_FORMULA_RECIPES_H
#define KG_FORMULA_RECIPES_H

#include "array/array.h"
#include "formula/problem.h"

typedef struct kg_recipe kg_recipe;

struct kg_formula {
    atomic_uint references;
    kg_statement statement;
    pthread_mutex_t lock; /* for the rest, and for running a schedule */
    kg_shelf shelf;
    kg_recipe *recipes; /* most recently used first */
};

/* All that a schedule depends on. Each is compared as bytes, so none has padding. */
typedef struct kg_fact {
    int16_t slot, storage;
    uint8_t alignment, is_blank, is_number, is_whole_number;
    int64_t dtype, rank, storage_count, shape[KG_MAX_RANK], strides[KG_MAX_RANK];
    double number; /* of one that sets a shape */
} kg_fact;

typedef struct kg_signature {
    kg_device *device;
    uint32_t is_saving, allows_blas;
    size_t count;
    kg_fact facts[KG_OWN_SLOTS];
    const double *numbers; /* not compared: only an operator's test looks at their values */
} kg_signature;

/* A schedule for a signature. That of a value has those of its gradients. */
struct kg_recipe {
    kg_recipe *next, *gradients;
    /* Evaluations that await their backward pass. One leaves without the formula's lock, since an
     * allocator that runs under it may destroy a tape, as a garbage collector does. */
    atomic_size_t users;
    kg_signature *signature;
    kg_device *device;
    kg_schedule schedule;
    kg_problem problem;
};

/* The arguments of one call, by slot. */
typedef struct kg_arguments {
    kg_array *slots[KG_OWN_SLOTS];
    bool is_blank[KG_OWN_SLOTS];
    double numbers[KG_MOST_OPERANDS];
    size_t positions[KG_MOST_OPERANDS]; /* of each operand in the caller's list */
} kg_arguments;

/* Fills the slots of the operands and the targets, or says which name is missing or unknown. */
kg_status kg_take_operands(const kg_formula *formula, const kg_operand *operands, size_t count,
                           kg_arguments *arguments, kg_error **error);
void kg_sign_call(const kg_formula *formula, const kg_arguments *arguments,
                  kg_signature *signature);

/* Plans a value, or the gradient of `value`. Without a `target` it only poses the problem. Under
 * the formula's lock, as are the next two. */
kg_status kg_recipe_create(kg_formula *formula, const kg_recipe *value,
                           const kg_signature *signature, const kg_target *target, kg_recipe **out,
                           kg_error **error);
/* The same for the signature's device, kept with the formula or with `value`. */
kg_status kg_find_recipe(kg_formula *formula, kg_recipe *value, const kg_signature *signature,
                         kg_recipe **out, kg_error **error);
void kg_recipe_destroy(kg_recipe *recipe); /* with all that follow it */

#endif
