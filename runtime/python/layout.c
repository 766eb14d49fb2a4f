/* fl_pack, fl_unpack and fl_shared_indices as Python functions, which fill an array that the caller gives. */

void *fl_py_layout_function(const char *name, void *error_type, int options);

static int call_pack(void **argv) {
    return fl_pack(argv[0], argv[1]);
}

static int call_unpack(void **argv) {
    return fl_unpack(argv[0], argv[1]);
}

static int call_shared_indices(void **argv) {
    return fl_shared_indices(argv[0], *(const int32_t *)argv[1], argv[2]);
}

#define ARRAY_ARGUMENT(name_, role_, type_, rank)                                                                      \
    {.role = role_, .type = type_, .dimensions = rank, .flags = CHECKS_ITS_OWN_TYPE, .name = name_}

#define DEFINE_METADATA(function, ...)                                                                                 \
    static const fl_metadata_t *function##_metadata(void) {                                                            \
        static const fl_argument_t ARGUMENTS[] = {__VA_ARGS__};                                                        \
        static const fl_metadata_t METADATA = {                                                                        \
            .argument_count = COUNT_OF(ARGUMENTS), .arguments = ARGUMENTS, .name = #function, .target = ""};           \
        return &METADATA;                                                                                              \
    }

DEFINE_METADATA(pack, ARRAY_ARGUMENT("plain", FL_ROLE_INPUT, FL_FLOAT32, 2),
                ARRAY_ARGUMENT("packed", FL_ROLE_OUTPUT, FL_FLOAT32, 2))
DEFINE_METADATA(unpack, ARRAY_ARGUMENT("packed", FL_ROLE_INPUT, FL_FLOAT32, 2),
                ARRAY_ARGUMENT("plain", FL_ROLE_OUTPUT, FL_FLOAT32, 2))
DEFINE_METADATA(shared_indices, ARRAY_ARGUMENT("indices", FL_ROLE_INPUT, FL_UINT32, 1),
                {.role = FL_ROLE_SCALAR, .type = FL_INT32, .name = "block_size"},
                ARRAY_ARGUMENT("shared", FL_ROLE_OUTPUT, FL_UINT32, 2))

void *fl_py_layout_function(const char *name, void *error_type, int options) {
    static const struct fl_py_export EXPORTS[] = {
        {"pack", call_pack, pack_metadata, NULL, NULL},
        {"unpack", call_unpack, unpack_metadata, NULL, NULL},
        {"shared_indices", call_shared_indices, shared_indices_metadata, NULL, NULL},
    };
    size_t found = 0;
    while (found + 1 < COUNT_OF(EXPORTS) && strcmp(EXPORTS[found].name, name) != 0) found++;
    return fl_py_create_function(&EXPORTS[found], error_type, NULL, options);
}
