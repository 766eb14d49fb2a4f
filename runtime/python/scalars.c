/* Python numbers as scalar arguments. A value that does not fit is an error; none is wrapped or truncated. */

static int raise_wrong_kind(const slot_t *slot) {
    return raise_argument(slot, py.TypeError, FL_ERROR_BAD_TYPE,
                          "needs a value of type %s, and %R is not an instance of it",
                          fl_core_type_name(slot->argument->type), slot->value);
}

static int raise_out_of_range(const slot_t *slot) {
    return raise_argument(slot, py.OverflowError, FL_ERROR_PARAM_TOO_LARGE, "is %R, which is out of range for %s",
                          slot->value, fl_core_type_name(slot->argument->type));
}

/* Round to the nearest, ties to even, in a 16-bit format with this many bits of fraction. */
static uint16_t narrow_float(double value, int fraction_bits) {
    const fl_scalar_t wide = {.f64 = value};
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const uint64_t sign = wide.u64 >> 48 & 0x8000, infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
    if (value != value) return (uint16_t)(sign | infinity | 1u << (fraction_bits - 1));

    const int exponent = (int)(wide.u64 >> 52 & 0x7ff) - 1023 + bias;
    const int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 54) return (uint16_t)sign;
    const uint64_t significand = (wide.u64 & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    const uint64_t rounded =
        (significand + (UINT64_C(1) << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    /* The significand's leading one adds 1 to the exponent, and so does a carry out of the fraction. */
    const uint64_t magnitude = rounded + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << fraction_bits);
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

static int read_float(slot_t *slot) {
    const double value = py.PyFloat_AsDouble(slot->value);
    if (value == -1.0 && py.PyErr_Occurred()) return raise_wrong_kind(slot);
    switch (slot->argument->type) {
    case FL_FLOAT16: slot->scalar.u16 = narrow_float(value, 10); break;
    case FL_BFLOAT16: slot->scalar.u16 = narrow_float(value, 7); break;
    case FL_FLOAT32: slot->scalar.f32 = (float)value; break;
    default: slot->scalar.f64 = value; break;
    }
    return 1;
}

/* Every platform is little-endian, so a narrow member of the union holds the low bits of a wide one. */
static int read_integer(slot_t *slot) {
    const int unused_bits = 64 - type_bits(slot->argument->type);
    PyObject *integer = py.PyNumber_Index(slot->value);
    if (!integer) return raise_wrong_kind(slot);
    fl_scalar_t *scalar = &slot->scalar;
    const int fits = type_code(slot->argument->type) == FL_CODE_INT
                         ? take_integer(integer, &scalar->i64) && scalar->i64 >= INT64_MIN >> unused_bits &&
                               scalar->i64 <= INT64_MAX >> unused_bits
                         : take_unsigned(integer, &scalar->u64) && scalar->u64 <= UINT64_MAX >> unused_bits;
    return fits ? 1 : raise_out_of_range(slot);
}

static int read_bool(slot_t *slot) {
    const int truth = slot->value == py.None || py.PyNumber_Check(slot->value) ? py.PyObject_IsTrue(slot->value) : -1;
    if (truth < 0) return raise_wrong_kind(slot);
    slot->scalar.b = (uint8_t)truth;
    return 1;
}

static int read_scalar(slot_t *slot) {
    const int32_t type = slot->argument->type;
    slot->scalar.u64 = 0;
    slot->passed = &slot->scalar;
    if (type == FL_BOOL) return read_bool(slot);
    if (type == FL_HANDLE && slot->value == py.None) return 1;
    return type_code(type) == FL_CODE_FLOAT || type_code(type) == FL_CODE_BFLOAT ? read_float(slot)
                                                                                 : read_integer(slot);
}
