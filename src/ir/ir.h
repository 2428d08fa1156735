/* The IR: structured SSA. A function is a region of instructions, and `if` and `loop` hold regions
 * of their own. A value is visible from its definition to the end of its region. ops.def gives the
 * meaning of each op.
 *
 * Everything lives in the module's arena, so all of this needs that arena's guard.
 */
#ifndef KG_IR_IR_H
#define KG_IR_IR_H

#include "base/arena.h"
#include "base/target.h"

/* ---- Types and ops ---- */

typedef enum kg_type {
    KG_VOID,
    KG_BOOL,
    KG_I8,
    KG_I16,
    KG_I32,
    KG_I64,
    KG_F16,
    KG_BF16,
    KG_F32,
    KG_F64,
    KG_TYPE_COUNT
} kg_type;

const char *kg_type_name(kg_type type);
unsigned kg_type_size(kg_type type); /* in bytes; 1 for bool */
unsigned kg_type_bits(kg_type type);
bool kg_type_is_float(kg_type type);
bool kg_type_is_short_float(kg_type type); /* of 16 bits */
bool kg_type_is_wide_float(kg_type type);
bool kg_type_is_integer(kg_type type); /* bool is not */
kg_type kg_integer_type(unsigned bytes);
kg_type kg_dtype_type(kg_dtype dtype); /* KG_VOID for KG_DTYPE_UNKNOWN */
kg_dtype kg_type_dtype(kg_type type);  /* integers come signed */

/* A constant's bits, to and from the number that they stand for. Floats round to nearest. */
uint64_t kg_float_to_bits(kg_type type, double number);
double kg_bits_to_float(kg_type type, uint64_t bits);
int64_t kg_bits_to_signed(kg_type type, uint64_t bits);
uint64_t kg_type_mask(kg_type type);

typedef enum kg_op {
#define KG_OP(id, ...) KG_OP_##id,
#include "ir/ops.def"
#undef KG_OP
#define KG_MATH(id, ...) KG_OP_##id,
#include "ir/math_ops.def"
#undef KG_MATH
    KG_OP_COUNT
} kg_op;

typedef enum kg_op_class {
    KG_CLASS_LEAF,
    KG_CLASS_PROJECTION,
    KG_CLASS_CONTROL,
    KG_CLASS_INTEGER, /* from here to SELECT, the result depends on the operands alone */
    KG_CLASS_COMPARE,
    KG_CLASS_FLOAT_COMPARE,
    KG_CLASS_FLOAT,
    KG_CLASS_MATH,
    KG_CLASS_CONVERT,
    KG_CLASS_SELECT,
    KG_CLASS_MEMORY,
    KG_CLASS_WARP,
    KG_CLASS_BLOCK,
    KG_CLASS_EFFECT,
    KG_CLASS_RULE /* depends on its operands alone, but is neither moved nor shared */
} kg_op_class;

typedef struct kg_op_info {
    const char *name;
    int operands;
    kg_op_class class;
} kg_op_info;

extern const kg_op_info kg_ops[KG_OP_COUNT];
kg_op kg_op_named(const char *name, size_t length); /* KG_OP_COUNT if there is none */

static inline bool kg_op_is_pure(kg_op op)
{
    return kg_ops[op].class >= KG_CLASS_INTEGER && kg_ops[op].class <= KG_CLASS_SELECT;
}

bool kg_op_is_shuffle(kg_op op);

/* What an atomic or a reduction does. ADD, MUL and EXCHANGE take integers and floats. On a float,
 * SMIN to UMAX order its bits as an integer. INCREMENT and DECREMENT wrap as CUDA's do. */
#define KG_COMBINERS(X)                                                                            \
    X(ADD, "add")                                                                                  \
    X(MUL, "mul")                                                                                  \
    X(EXCHANGE, "exchange")                                                                        \
    X(SMIN, "smin")                                                                                \
    X(SMAX, "smax")                                                                                \
    X(UMIN, "umin")                                                                                \
    X(UMAX, "umax")                                                                                \
    X(FMIN, "fmin")                                                                                \
    X(FMAX, "fmax")                                                                                \
    X(AND, "and")                                                                                  \
    X(OR, "or")                                                                                    \
    X(XOR, "xor")                                                                                  \
    X(INCREMENT, "increment")                                                                      \
    X(DECREMENT, "decrement")

typedef enum kg_combiner {
#define KG_COMBINER(id, name) KG_COMBINE_##id,
    KG_COMBINERS(KG_COMBINER)
#undef KG_COMBINER
        KG_COMBINER_COUNT
} kg_combiner;

const char *kg_combiner_name(kg_combiner combiner);

typedef enum kg_fence_scope { KG_FENCE_BLOCK, KG_FENCE_DEVICE } kg_fence_scope;

enum kg_flag {
    KG_NO_WRAP = 1,        /* ADD, SUB, MUL, SHL: no signed overflow where the result is used */
    KG_EXACT = 2,          /* float arithmetic that must not be fused or rearranged */
    KG_VOLATILE = 4,       /* LOAD, STORE */
    KG_WARP_UNIFORM = 8,   /* known to be the same across the warp, though no rule shows it */
    KG_BLOCK_UNIFORM = 16, /* the same, across the block */
    KG_ANY_ORDER = 32,     /* FADD: a sum of derivatives, whose order and sign of zero are free */
    KG_CONSECUTIVE = 64,   /* a cpu's vector access: the lanes take neighbours from the offset on */
    KG_LOGGED = 128,       /* LOG_READ: the forward kernel writes this entry, so it must be read */
    KG_RARE = 256,         /* a save, a restore or their access: its arm is seldom taken */
    KG_RIDES = 512         /* ATOMIC: see ad/riders.h */
};

/* ---- Buffers and scalars ---- */

typedef enum kg_space {
    KG_GLOBAL,   /* bound at the launch; this includes __constant__ and __device__ variables */
    KG_CONSTANT, /* a table that is part of the code */
    KG_SHARED,
    KG_PRIVATE
} kg_space;

typedef enum kg_role {
    KG_ROLE_USER,    /* in the user's source */
    KG_ROLE_SHADOW,  /* adjoints or tangents of `origin` */
    KG_ROLE_INTERNAL /* anything else that kerngrad adds */
} kg_role;

/* The struct that a buffer is declared to hold, as kg_parameter gives it; else all zeros. */
typedef struct kg_element {
    uint64_t bytes;
    KG_VECTOR(kg_member) members;
} kg_element;

typedef struct kg_buffer {
    const char *name;
    uint32_t id; /* index in the module's buffers */
    kg_space space;
    kg_role role;
    kg_dtype dtype;      /* as declared; a hint only, since any type may be accessed */
    bool takes_any_type; /* declared `void *` or `char *` */
    bool is_dynamic;     /* the one `extern __shared__` array: sized when specialising */
    bool is_aligned;     /* global: known to start at a multiple of 16 bytes */
    bool is_temporary;   /* what a function stores matters only to its own loads; marks a refilled
                            tile */
    bool is_gathered;    /* a shadow whose adds have moved to the threads that own its cells */
    int parameter;       /* place among the kernel's parameters, or -1 */
    uint64_t size;       /* in bytes; 0 for a pointer argument */
    const uint8_t *initial; /* `size` bytes: a table, or a variable that need not be passed */
    int64_t offset;         /* place in the launch's dynamic memory once laid out, or -1 */
    struct kg_buffer *origin;
    kg_element element;
    kg_position position;
} kg_buffer;

typedef struct kg_scalar {
    const char *name;
    kg_dtype dtype;
    int parameter; /* place among the kernel's parameters, or -1 */
    kg_position position;
} kg_scalar;

/* ---- Values, regions, functions ---- */

typedef struct kg_value kg_value;
typedef struct kg_region kg_region;
typedef struct kg_module kg_module;
typedef KG_VECTOR(kg_value *) kg_values;

/* An instruction is its own value, except that `if` and `loop` have a list of results. What
 * every walk reads comes first, to share a cache line. */
struct kg_value {
    kg_op op;
    kg_type type;
    uint32_t id; /* unique in the module */
    unsigned flags;
    kg_value *next;
    kg_value *replacement; /* see kg_replace */
    kg_region *regions[2];
    kg_values args;
    uint64_t imm;
    kg_buffer *buffer;
    kg_region *parent; /* of an instruction that has been inserted */
    kg_value *previous, *owner;
    kg_values results;
    const char *text;
    const kg_values *listed_in; /* lets kg_free_values skip repeats; NULL outside it */
    const char *name;           /* the user's, or NULL */
    kg_position position;
};

struct kg_region {
    kg_value *owner; /* NULL for a function's body */
    kg_values params, yields;
    kg_value *first, *last;
};

/* A kernel. Its parameters are whichever of the module's buffers and scalars it uses. */
typedef struct kg_function {
    kg_module *module;
    const char *name;
    kg_region *body;
    kg_position position;
    uint64_t dynamic_bytes; /* after layout: dynamic shared memory, or a cpu worker's scratch */
    uint32_t lanes;         /* cpu: how many threads run as one vector, if more than 1 */
    uint32_t block[3];      /* GPU: the shape to launch it with, if not the module's; else zeros */
    uint32_t least_blocks;  /* GPU: so many must fit a multiprocessor's registers; or 0 */
    /* cpu: scratch in which a worker may gather its adds to `origin`, if that fits. */
    KG_VECTOR(kg_buffer *) worker_sums;
} kg_function;

struct kg_module {
    kg_arena *arena;
    kg_arena *scratch; /* for a pass's tables; cleared between passes */
    KG_VECTOR(kg_buffer *) buffers;
    KG_VECTOR(kg_scalar) scalars;
    KG_VECTOR(kg_function *) functions;
    kg_function *backward; /* the user's own for the first function, and not among them; or NULL */
    KG_VECTOR(struct kg_rule *) rules; /* see ad/rules.h */
    uint32_t block[3]; /* the block shape that the code is specialised to; zeros before that */
    struct kg_quantities *quantities; /* what is known of the launch, once specialised */
    uint32_t value_count;
    kg_values leaves; /* a hash table */
};

kg_module *kg_module_create(kg_arena *arena);
uint32_t kg_module_block_threads(const kg_module *module);
const uint32_t *kg_function_block(const kg_function *function); /* its own, or the module's */
uint32_t kg_function_threads(const kg_function *function);
kg_function *kg_module_add_function(kg_module *module, const char *name);
/* The new buffer has `parameter` and `offset` -1. */
kg_buffer *kg_module_add_buffer(kg_module *module, const char *name, kg_space space, kg_role role,
                                kg_dtype dtype, uint64_t size);
/* Returns the scalar's leaf. */
kg_value *kg_module_add_scalar(kg_module *module, const char *name, kg_dtype dtype, int parameter);

/* The leaves that a launch passes, in order, each in 8 bytes: ADDRESS for every global buffer that
 * is used, then BUFFER_SIZE and SCALAR where used. */
kg_values kg_function_inputs(const kg_function *function);

/* ---- Leaves ---- */

kg_value *kg_leaf(kg_module *module, kg_op op, kg_type type, uint64_t imm, kg_buffer *buffer);
kg_value *kg_int(kg_module *module, kg_type type, int64_t number); /* also bool */
kg_value *kg_float(kg_module *module, kg_type type, double number);
kg_value *kg_zero(kg_module *module, kg_type type);
kg_value *kg_undef(kg_module *module, kg_type type);

static inline bool kg_is_const(const kg_value *value)
{
    return value->op == KG_OP_CONST;
}

bool kg_is_int(const kg_value *value,
               int64_t number); /* an integer or bool constant of that value */
bool kg_is_float(const kg_value *value, double number);
int64_t kg_const_signed(const kg_value *constant);
double kg_const_float(const kg_value *constant);

/* ---- Reading the structure ---- */

static inline kg_op_class kg_class(const kg_value *value)
{
    return kg_ops[value->op].class;
}

static inline kg_value *kg_arg(const kg_value *value, size_t index)
{
    return value->args.items[index];
}

static inline kg_value *kg_loop_limit(const kg_value *loop)
{
    return loop->args.items[loop->args.count - 1];
}

kg_type kg_access_type(const kg_value *access); /* what a memory op moves */

static inline bool kg_writes_memory(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MEMORY && inst->op != KG_OP_LOAD;
}

static inline bool kg_reads_memory(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MEMORY && inst->op != KG_OP_STORE;
}

static inline bool kg_orders_memory(const kg_value *inst)
{
    return inst->op == KG_OP_BARRIER || inst->op == KG_OP_BARRIER_COUNT ||
           inst->op == KG_OP_WARP_BARRIER || inst->op == KG_OP_FENCE;
}

bool kg_can_speculate(const kg_value *inst);          /* harmless where it was not going to run */
kg_region *kg_defining_region(const kg_value *value); /* NULL for a leaf */
kg_region *kg_region_parent(const kg_region *region); /* NULL for a function's body */
bool kg_region_encloses(const kg_region *outer, const kg_region *inner); /* or is the same */
/* Whether `value` is defined in one of the regions of `control`, at any depth. */
bool kg_is_inside(const kg_value *value, const kg_value *control);
/* `inst`, or the `if` or `loop` around it, that lies directly in the enclosing `region`. */
kg_value *kg_ancestor_in(const kg_value *inst, const kg_region *region);
kg_value *kg_enclosing_loop(const kg_region *region); /* the innermost, or NULL */
size_t kg_region_size(const kg_region *region);       /* instructions at any depth */

/* The values that `control` uses in its regions but that are defined outside, leaves included. */
kg_values kg_free_values(kg_module *module, const kg_value *control);

/* Each instruction of one region. The body may remove it or insert beside it; what it inserts is
 * not visited. */
#define KG_FOR_EACH(inst, region)                                                                  \
    for (kg_value *inst = (region)->first, *inst##_next = NULL;                                    \
         inst && (inst##_next = inst->next, true); inst = inst##_next)
#define KG_FOR_EACH_REVERSE(inst, region)                                                          \
    for (kg_value *inst = (region)->last, *inst##_next = NULL;                                     \
         inst && (inst##_next = inst->previous, true); inst = inst##_next)
#define KG_FOR_EACH_REGION(inner, inst)                                                            \
    for (kg_region *const *inner##_at = (inst)->regions, *inner = NULL;                            \
         inner##_at < (inst)->regions + 2 && (inner = *inner##_at, inner); inner##_at++)

/* Each instruction at any depth, in program order, an `if` or `loop` before its contents. The body
 * may remove or insert beside an instruction that has no regions. */
#define KG_WALK(inst, region)                                                                      \
    for (kg_value *inst = (region)->first, *inst##_next = NULL;                                    \
         inst && (inst##_next = kg_walk_next(inst, region), true); inst = inst##_next)
kg_value *kg_walk_across(const kg_value *inst, const kg_region *root); /* in or out of a region */

static inline kg_value *kg_walk_next(const kg_value *inst, const kg_region *root)
{
    return inst->next && !inst->regions[0] ? inst->next : kg_walk_across(inst, root);
}

/* ---- Changing the structure ---- */

/* A value that lies nowhere yet. IF gets two empty regions, LOOP one. */
kg_value *kg_value_create(kg_module *module, kg_op op, kg_type type);
void kg_insert(kg_region *region, kg_value *before, kg_value *inst); /* `before` NULL: at the end */
void kg_remove(kg_value *inst);
/* Moves all of `from`'s instructions. */
void kg_splice(kg_region *region, kg_value *before, kg_region *from);

/* There are no use lists. This only notes that `with` stands for `value`; operands change when
 * they are resolved. A pass resolves its function before it returns. */
void kg_replace(kg_value *value, kg_value *with);

static inline kg_value *kg_resolve(kg_value *value)
{
    while (value->replacement)
        value = value->replacement;
    return value;
}

void kg_resolve_all(kg_values *values);
void kg_resolve_region(kg_region *region); /* at any depth */

/* A table keyed by value, in the module's scratch arena: start from {.module = module}. */
typedef struct kg_map {
    kg_module *module;
    void **items;
    size_t capacity;
} kg_map;

/* NULL if absent. */
static inline void *kg_map_get(const kg_map *map, const kg_value *key)
{
    return key->id < map->capacity ? map->items[key->id] : NULL;
}

void kg_map_set(kg_map *map, const kg_value *key, void *item);
kg_value *kg_map_value(const kg_map *map, kg_value *key); /* `key` itself if absent */

/* Puts every operand in `region`, at any depth, through `map`. */
void kg_substitute(kg_region *region, const kg_map *map);
void kg_substitute_all(kg_values *operands, const kg_map *map);
/* Makes all of `function` use `with` where it used `value`, except `with` itself. */
void kg_interpose(kg_function *function, const kg_value *value, kg_value *with);

/* How often each value is an operand or a yield, by id. */
uint32_t *kg_count_uses(const kg_function *function);

#endif
