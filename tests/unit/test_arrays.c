/* Contexts and arrays: memory, views, the host, .npy files and DLPack. */
#include "array_fixture.h"

#include <dlpack/dlpack.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static size_t bytes(kg_memory which)
{
    return kg_context_bytes(context, which);
}

/* ---- Memory ---- */

TEST(a_freed_block_serves_the_next_array_as_zeros)
{
    void *first = kg_array_device_pointer(vector(0, 1000));
    assert_int_equal(bytes(KG_MEMORY_IN_USE), 8000);
    destroy_owned();
    assert_int_equal(bytes(KG_MEMORY_POOLED), 8000);
    assert_ptr_not_equal(kg_array_device_pointer(zeros(600)), first);
    kg_array *again = zeros(990);
    assert_ptr_equal(kg_array_device_pointer(again), first);
    assert_holds(again, 990, 0);
    destroy_owned();
    assert_int_equal(bytes(KG_MEMORY_PEAK), 12800);
    kg_context_trim(context);
    assert_int_equal(bytes(KG_MEMORY_POOLED) + bytes(KG_MEMORY_PEAK), 0);
}

TEST(sizes_that_never_recur_do_not_pile_up)
{
    for (int64_t count = 1 << 16; count < 1 << 22; count += count / 7) {
        zeros(count);
        destroy_owned();
        assert_true(bytes(KG_MEMORY_POOLED) <= (16 << 20) + 2 * bytes(KG_MEMORY_PEAK));
    }
}

static void *count_allocation(void *live, size_t size, void *stream)
{
    void *memory = NULL;
    if (size < 1 << 20 && kg_device_allocate(device, size, stream, &memory, NULL) == KG_OK)
        ++*(int *)live;
    return memory;
}

static void count_release(void *live, void *memory, void *stream)
{
    --*(int *)live;
    kg_device_free(device, memory, stream);
}

TEST(the_callers_allocator_takes_the_place_of_the_pool)
{
    int live = 0;
    const kg_allocator allocator = {count_allocation, count_release, &live};
    assert_ok(kg_context_set_allocator(context, &allocator, &error));
    assert_holds(vector(0, 5), 5, uneven(0, i));
    assert_int_equal(live, 1);
    assert_bad_argument("in use", kg_context_set_allocator(context, NULL, &error));
    assert_refused(
        KG_OUT_OF_MEMORY, "allocator",
        kg_array_create(context, KG_DTYPE_INT8, SHAPE(1 << 20), NULL, new_owned(), &error));
    destroy_owned();
    assert_int_equal(live, 0);
}

static void *destroy_half(void *list)
{
    for (size_t i = 0; i < MOST_OWNED / 2; i++)
        kg_array_destroy(((kg_array **)list)[i]);
    return NULL;
}

TEST(another_thread_may_destroy_arrays)
{
    kg_array *list[MOST_OWNED / 2];
    pthread_t thread;
    for (size_t i = 0; i < MOST_OWNED / 2; i++)
        list[i] = kg_array_retain(zeros(8));
    destroy_owned();
    assert_int_equal(pthread_create(&thread, NULL, destroy_half, (void *)list), 0);
    for (size_t i = 0; i < MOST_OWNED / 2; i++)
        assert_non_null(kg_array_device_pointer(zeros(8)));
    pthread_join(thread, NULL);
    assert_int_equal(bytes(KG_MEMORY_IN_USE), MOST_OWNED / 2 * 64);
}

TEST(an_array_keeps_its_context_and_only_works_there)
{
    kg_context *other;
    assert_ok(kg_context_create(device, &other, &error));
    kg_array *x = MADE(kg_array_create, other, KG_DTYPE_FLOAT64, 0, NULL, &(double){3});
    kg_context_destroy(other);
    assert_holds(x, 1, 3);
    assert_bad_argument("another context", apply("mirror", OPERANDS(ARRAY("x", x))));
}

/* ---- Views ---- */

TEST(views_show_the_same_memory)
{
    kg_array *matrix = uneven_array(0, SHAPE(4, 6));
    kg_array *turned = MADE(kg_array_transpose, matrix, NULL);
    assert_holds(turned, 24, uneven(0, i % 4 * 6 + i / 4));
    kg_array *picked = MADE(kg_array_slice, matrix, -1, 5, 3, -2);
    assert_holds(picked, 12, uneven(0, i / 3 * 6 + 5 - i % 3 * 2));
    assert_holds(MADE(kg_array_broadcast, slice(matrix, 2, 1, 1), SHAPE(2, 3, 6)), 36,
                 uneven(0, 12 + i % 6));
    assert_holds(MADE(kg_array_reshape, turned, SHAPE(2, 3, 1, 2, 2)), 24,
                 uneven(0, i % 4 * 6 + i / 4));
    assert_holds(MADE(kg_array_reshape, MADE(kg_array_slice, matrix, 1, 1, 3, 2), SHAPE(6, 2)), 12,
                 uneven(0, 2 * i + 1));

    const double written[12] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    assert_ok(kg_array_write(picked, written, &error));
    assert_holds(matrix, 24, i % 2 ? written[i / 6 * 3 + (5 - i % 6) / 2] : uneven(0, i));
    assert_holds(MADE(kg_array_copy, picked, KG_DTYPE_FLOAT64), 12, i);
}

TEST(a_view_that_is_mostly_gaps_is_read_and_written)
{
    const double written[6] = {1, 2, 3, 4, 5, 6};
    kg_array *matrix = MADE(kg_array_reshape, zeros(3 << 16), SHAPE(3, 1 << 16));
    assert_ok(kg_array_write(MADE(kg_array_slice, matrix, 1, 7, 2, -3), written, &error));
    assert_holds(MADE(kg_array_slice, matrix, 1, 4, 4, 1), 12,
                 i % 4 % 3 ? 0 : written[i / 4 * 2 + (i % 4 == 0)]);
}

TEST(bad_shapes_and_views_are_refused)
{
    kg_array *matrix = uneven_array(0, SHAPE(4, 6)), *out;
    const kg_dtype f64 = KG_DTYPE_FLOAT64;
    assert_bad_argument("(2, -1)", kg_array_create(context, f64, SHAPE(2, -1), NULL, &out, &error));
    assert_bad_argument("product",
                        kg_array_create(context, f64, SHAPE(INT64_MAX, 0, 4), NULL, &out, &error));
    assert_bad_argument("not 9",
                        kg_array_create(context, f64, 9, (int64_t[9]){0}, NULL, &out, &error));
    assert_bad_argument("no type",
                        kg_array_create(context, (kg_dtype)99, 0, NULL, NULL, &out, &error));
    assert_bad_argument("no axis -3", kg_array_slice(matrix, -3, 0, 1, 1, &out, &error));
    assert_bad_argument("length 6", kg_array_slice(matrix, 1, 2, 3, 2, &out, &error));
    assert_bad_argument("length 6", kg_array_slice(matrix, 1, 2, 4, -1, &out, &error));
    assert_bad_argument("length 4", kg_array_slice(matrix, 0, 0, 3, INT64_MAX, &out, &error));
    assert_bad_argument("twice", kg_array_transpose(matrix, (int[]){1, -1}, &out, &error));
    assert_bad_argument("24 elements", kg_array_reshape(matrix, SHAPE(5, 5), &out, &error));
    kg_array *turned = MADE(kg_array_transpose, matrix, NULL);
    assert_bad_argument("a copy", kg_array_reshape(turned, SHAPE(24), &out, &error));
    assert_bad_argument("(4, 6) does not", kg_array_broadcast(matrix, SHAPE(4, 12), &out, &error));
    kg_array *repeated = MADE(kg_array_broadcast, scalar(1), SHAPE(2));
    assert_bad_argument("twice", kg_array_write(repeated, (double[2]){0}, &error));
    assert_bad_argument("NULL", kg_array_read(matrix, NULL, &error));
    assert_null(out);
}

TEST(a_pointer_is_wrapped_where_it_lies)
{
    kg_array *x = vector(0, 10), *out;
    char *data = kg_array_device_pointer(x);
    const kg_layout falling = {KG_DTYPE_FLOAT64, 1, {4}, {-3}};
    kg_array *wrapped = MADE(kg_array_wrap, context, data + 9 * sizeof(double), &falling);
    assert_holds(wrapped, 4, uneven(0, 9 - 3 * i));
    assert_ok(kg_array_write(wrapped, (double[4]){0}, &error));
    assert_holds(x, 10, i % 3 ? uneven(0, i) : 0);

    assert_bad_argument("aligned", kg_array_wrap(context, data + 4, &falling, &out, &error));
    const kg_layout endless = {KG_DTYPE_FLOAT64, 1, {4}, {INT64_MIN}};
    assert_bad_argument("stride", kg_array_wrap(context, data, &endless, &out, &error));
    kg_array *described = MADE(kg_array_wrap, context, NULL, &falling);
    assert_bad_argument("null pointer", kg_array_read(described, (double[4]){0}, &error));
    assert_bad_argument("null pointer", apply("mirror", OPERANDS(ARRAY("x", described))));
}

TEST(empty_arrays_work)
{
    kg_array *empty = uneven_array(0, SHAPE(3, 0)), *a = scalar(2);
    assert_ok(kg_array_read(MADE(kg_array_transpose, empty, NULL), NULL, &error));
    kg_array *flat = MADE(kg_array_reshape, empty, SHAPE(0)), *none = slice(vector(1, 4), 4, 0, 1);
    RECORD_FROM(empty, a);
    assert_ok(
        apply("stir", OPERANDS(ARRAY("x", flat), ARRAY("y", none), ARRAY("a", a), NUMBER("n", 0))));
    kg_array *total = FORMULA("s := a * x[i]", ARRAY("x", flat), ARRAY("a", a));
    backward(total, NULL);
    assert_holds(total, 1, 0);
    assert_holds(gradient(a), 1, 0);
    assert_holds(gradient(empty), 0, 0);
}

/* Of the caller's memory only the last page is touched, so the host need not have the rest. */
TEST(an_array_may_have_more_than_2_to_the_31_elements)
{
    const int64_t side = 46341, count = side * side;
    void *memory;
    if (kg_device_allocate(device, (size_t)count, NULL, &memory, NULL) != KG_OK)
        skip();
    const kg_layout layout = {KG_DTYPE_UINT8, 2, {side, side}, {side, 1}};
    kg_array *matrix = MADE(kg_array_wrap, context, memory, &layout);
    kg_array *corner = MADE(kg_array_slice, slice(matrix, side - 1, 1, 1), 1, side - 1, 2, -2);
    uint8_t found[2] = {1, 2};
    assert_ok(kg_array_write(corner, found, &error));
    assert_ok(apply("mark_last", OPERANDS(ARRAY("flags", matrix), NUMBER("n", (double)count))));
    assert_ok(kg_array_read(slice(MADE(kg_array_reshape, matrix, SHAPE(count)), count - 3, 2, 2),
                            found, &error));
    assert_true(found[0] == 2 && found[1] == 7);
    destroy_owned();
    kg_device_free(device, memory, NULL);
}

/* ---- Files and DLPack ---- */

static kg_array *bit_patterns(kg_dtype dtype)
{
    unsigned char host[6 * sizeof(double)];
    for (size_t i = 0; i < sizeof host; i++)
        host[i] = dtype == KG_DTYPE_BOOL ? i % 2 : (unsigned char)(37 * i + 1);
    return MADE(kg_array_transpose, MADE(kg_array_create, context, dtype, SHAPE(2, 3), host), NULL);
}

static void assert_same_bits(const kg_array *x, const kg_array *y)
{
    char first[6 * sizeof(double)] = {0}, second[sizeof first] = {0};
    assert_int_equal(kg_array_layout(x)->dtype, kg_array_layout(y)->dtype);
    assert_memory_equal(kg_array_layout(x)->shape, kg_array_layout(y)->shape, 2 * sizeof(int64_t));
    assert_ok(kg_array_read(x, first, &error));
    assert_ok(kg_array_read(y, second, &error));
    assert_memory_equal(first, second, sizeof first);
}

TEST(every_type_is_copied_bit_for_bit)
{
    for (kg_dtype dtype = KG_DTYPE_BOOL; dtype <= KG_DTYPE_FLOAT64; dtype++) {
        kg_array *view = bit_patterns(dtype);
        assert_same_bits(MADE(kg_array_copy, view, dtype), view);
    }
}

TEST(every_type_survives_a_file)
{
    char path[] = "/tmp/kerngrad-array-XXXXXX";
    close(mkstemp(path));
    for (kg_dtype dtype = KG_DTYPE_BOOL; dtype <= KG_DTYPE_FLOAT64; dtype++) {
        kg_array *saved = bit_patterns(dtype);
        assert_ok(kg_array_save(saved, path, &error));
        assert_same_bits(MADE(kg_array_load, context, path), saved);
    }
    assert_int_equal(truncate(path, 130), 0);
    assert_bad_argument("truncated", kg_array_load(context, path, new_owned(), &error));
    unlink(path);
    assert_bad_argument("cannot be opened", kg_array_load(context, path, new_owned(), &error));
    assert_refused(KG_SYSTEM_ERROR, "cannot write",
                   kg_array_save(scalar(1), KG_SOURCE_DIR, &error));
}

static bool shares_memory(void)
{
    return strcmp(device_kind, "cpu") == 0 || strcmp(device_kind, "cuda") == 0;
}

TEST(every_type_passes_through_dlpack_with_no_copy)
{
    DLManagedTensor *tensor;
    if (!shares_memory()) {
        assert_refused(KG_UNSUPPORTED, "kg_array_read",
                       kg_array_to_dlpack(scalar(1), &tensor, &error));
        return;
    }
    for (kg_dtype dtype = KG_DTYPE_BOOL; dtype <= KG_DTYPE_FLOAT64; dtype++) {
        kg_array *given = bit_patterns(dtype);
        assert_ok(kg_array_to_dlpack(given, &tensor, &error));
        assert_int_equal(tensor->dl_tensor.device.device_type,
                         strcmp(device_kind, "cpu") ? kDLCUDA : kDLCPU);
        assert_int_equal(tensor->dl_tensor.dtype.bits, 8 * kg_dtype_size(dtype));
        kg_array *taken = MADE(kg_array_from_dlpack, context, tensor);
        assert_ptr_equal(kg_array_device_pointer(taken), kg_array_device_pointer(given));
        assert_same_bits(taken, given);
    }
}

static void count_deletion(DLManagedTensor *tensor)
{
    ++*(int *)tensor->manager_ctx;
}

TEST(a_tensor_is_checked_and_deleted_once)
{
    if (!shares_memory())
        return;
    int deletions = 0;
    bool is_cpu = strcmp(device_kind, "cpu") == 0;
    DLManagedTensor tensor = {{kg_array_device_pointer(vector(0, 7)),
                               {is_cpu ? kDLCUDA : kDLCPU, 0},
                               2,
                               {kDLComplex, 64, 1},
                               (int64_t[]){2, 3},
                               NULL,
                               sizeof(double)},
                              &deletions,
                              count_deletion};
    kg_array *taken;
    assert_bad_argument("lies on", kg_array_from_dlpack(context, &tensor, &taken, &error));
    tensor.dl_tensor.device.device_type = is_cpu ? kDLCPU : kDLCUDA;
    assert_refused(KG_UNSUPPORTED, "type 5",
                   kg_array_from_dlpack(context, &tensor, &taken, &error));
    tensor.dl_tensor.dtype.code = kDLFloat;
    assert_ok(kg_array_from_dlpack(context, &tensor, &taken, &error));
    kg_array *row = slice(taken, 1, 1, 1);
    kg_array_destroy(taken);
    assert_holds(row, 3, uneven(0, 4 + i));
    assert_int_equal(deletions, 0);
    destroy_owned();
    assert_int_equal(deletions, 1);
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(a_freed_block_serves_the_next_array_as_zeros),
        IN_CONTEXT(sizes_that_never_recur_do_not_pile_up),
        IN_CONTEXT(the_callers_allocator_takes_the_place_of_the_pool),
        IN_CONTEXT(another_thread_may_destroy_arrays),
        IN_CONTEXT(an_array_keeps_its_context_and_only_works_there),
        IN_CONTEXT(views_show_the_same_memory),
        IN_CONTEXT(a_view_that_is_mostly_gaps_is_read_and_written),
        IN_CONTEXT(bad_shapes_and_views_are_refused),
        IN_CONTEXT(a_pointer_is_wrapped_where_it_lies),
        IN_CONTEXT(empty_arrays_work),
        IN_CONTEXT(an_array_may_have_more_than_2_to_the_31_elements),
        IN_CONTEXT(every_type_is_copied_bit_for_bit),
        IN_CONTEXT(every_type_survives_a_file),
        IN_CONTEXT(every_type_passes_through_dlpack_with_no_copy),
        IN_CONTEXT(a_tensor_is_checked_and_deleted_once),
    };
    return cmocka_run_group_tests(tests, NULL, forget_code);
}

int main(void)
{
    return run_quickly(run_group);
}
