/* The part of DLPack's C interface that the glue reads. */

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t axes;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* strides count elements, and may be NULL */
    uint64_t byte_offset;
} dlpack_tensor_t;

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    dlpack_tensor_t tensor;
} dlpack_versioned_t;

enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_PINNED = 3, DLPACK_MANAGED = 13 };
enum { DLPACK_BOOL = 6 }; /* the codes up to FL_CODE_BFLOAT are the same as ours */
enum { DLPACK_READ_ONLY = 1, DLPACK_COPIED = 2 };
enum { DLPACK_MAJOR = 1 };
