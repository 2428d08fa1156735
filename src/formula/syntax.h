/* A formula as it is written, with its names resolved. Nothing here knows an array's shape. */
#ifndef KG_FORMULA_SYNTAX_H
#define KG_FORMULA_SYNTAX_H

#include "base/arena.h"
#include "formula/formula.h"

/* Indices are numbered: the named ones, then the axes that `...` stands for, then the scheduler's.
 */
enum {
    KG_MOST_NAMED_INDICES = 12,
    KG_FIRST_WHOLE_AXIS = KG_MOST_NAMED_INDICES,
    KG_FIRST_SPARE_INDEX = KG_FIRST_WHOLE_AXIS + KG_MAX_RANK,
    KG_MOST_INDICES = 32
};

typedef uint32_t kg_index_set;
#define KG_INDEX(index) ((kg_index_set)1 << (index))
#define KG_WHOLE_AXES (KG_INDEX(KG_FIRST_SPARE_INDEX) - KG_INDEX(KG_FIRST_WHOLE_AXIS))

typedef enum kg_node_kind {
    KG_NODE_NUMBER,
    KG_NODE_NAME,     /* until it is resolved */
    KG_NODE_INDEX,    /* `which` */
    KG_NODE_ACCESS,   /* to operand `which`, with subscripts */
    KG_NODE_SIZE,     /* of operand `which`, along the axis `number` */
    KG_NODE_ARGUMENT, /* of the operator: the left one's components, then the right one's */
    KG_NODE_REDUCED,  /* component `which` of what the pipe is given */
    KG_NODE_CALL,     /* of a function or an arithmetic operator, by `name` */
    KG_NODE_TUPLE
} kg_node_kind;

typedef struct kg_spot {
    const char *text;
    size_t offset;
} kg_spot;

typedef struct kg_node kg_node;
typedef KG_VECTOR(kg_node *) kg_nodes;

/* Equal accesses are one node, and so are the uses of a local name. */
struct kg_node {
    kg_node_kind kind;
    uint32_t id;
    kg_spot spot;
    const char *name;
    double number;
    uint64_t integer; /* the number exactly, if `is_integer` */
    size_t which;
    kg_nodes args;
    bool is_whole;        /* an access by `...` */
    bool is_local;        /* it has a name, and may be used twice */
    bool is_integer;      /* a number that is written as one, and fits 64 bits */
    bool is_resolved;     /* and so has the next three */
    kg_index_set indices; /* that it uses */
    size_t size, depth;   /* with shared nodes counted at each use */
};

typedef enum kg_reduction {
    KG_REDUCE_SUM,
    KG_REDUCE_PRODUCT,
    KG_REDUCE_MAX,
    KG_REDUCE_MIN,
    KG_REDUCE_LOGSUMEXP,
    KG_REDUCE_OPERATOR
} kg_reduction;

typedef enum kg_assignment { KG_DEFINE, KG_ASSIGN, KG_ACCUMULATE } kg_assignment;

typedef struct kg_definition {
    kg_node *name, *value, *end; /* a range has an end */
} kg_definition;

typedef KG_VECTOR(kg_definition) kg_definitions;

typedef struct kg_operator {
    kg_spot spot;
    kg_node *function; /* a device function's name, instead of the next three */
    kg_nodes parameters, body;
    kg_definitions locals;
    kg_nodes identity;
    bool is_unchecked;
} kg_operator;

typedef struct kg_operand_use {
    const char *name;
    kg_spot spot;
    bool is_read;
    bool is_value;   /* read outside any subscript */
    bool sets_shape; /* a number in a subscript or a range */
} kg_operand_use;

typedef struct kg_statement {
    kg_arena *arena;
    kg_spot start;
    kg_reduction reduction;
    kg_operator own; /* of KG_REDUCE_OPERATOR */
    kg_assignment assignment;
    kg_nodes lefts; /* NULL for a component that is dropped */
    kg_nodes values, pipe;
    kg_definitions locals, ranges;
    kg_node *scanned; /* the index */
    bool is_scan, is_exclusive, is_reversed;

    /* Where bare names are whole arrays: the axes that are reduced, or the one that is scanned. */
    bool has_whole_names, reduces_all_axes;
    KG_VECTOR(int) axes;

    /* Filled in by kg_resolve_names. */
    KG_VECTOR(kg_operand_use) operands;
    kg_nodes indices;  /* where each is first named */
    kg_nodes accesses; /* those that are read, each after those in its subscripts */
    kg_nodes results;  /* the lefts that are not dropped */
    uint32_t node_count;
} kg_statement;

/* All of these raise what they object to. Texts must live as long as the statement. */
void kg_parse_formula(kg_statement *s, const char *text);
void kg_parse_reduction(kg_statement *s, const char *text);
/* Reads an expression or a tuple over whole arrays, with a result for each component. */
void kg_parse_whole(kg_statement *s, const char *text);
void kg_resolve_names(kg_statement *s);

kg_node *kg_node_create(kg_statement *s, kg_node_kind kind, kg_spot spot);
bool kg_node_calls(const kg_node *node, const char *name);

/* What a subscript does with a value outside its axis. */
typedef enum kg_edge { KG_EDGE_NONE, KG_EDGE_MOD, KG_EDGE_CLAMP, KG_EDGE_PAD } kg_edge;
kg_edge kg_subscript_edge(const kg_node *subscript);
const kg_node *kg_subscript_value(const kg_node *subscript);

kg_position kg_spot_position(kg_spot spot);
/* Raises "cause; remedy", with the formula's line and a caret under `spot`. */
_Noreturn void kg_raise_at(kg_arena *arena, kg_status status, kg_spot spot, const char *format, ...)
    KG_PRINTF(4);

#endif
