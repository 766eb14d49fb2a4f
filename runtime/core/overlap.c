/* Whether two buffers share a byte.
 *
 * Views of one array, such as two channels or the left and right halves, lie in the same range of addresses and share
 * nothing. So count up from the lowest byte of one buffer and down from the highest of the other: they meet if
 *
 *     step[0] * x[0] + step[1] * x[1] + ... = the distance between those two bytes,   0 <= x[i] <= most[i]
 *
 * has a solution. Views of one array have the same steps, which merge, and the search tries a value or two for each.
 */

enum { MAX_TERMS = 2 * FL_MAX_DIMENSIONS + 1, SEARCH_BUDGET = 1 << 20 };

typedef struct {
    int64_t step, most;
    int64_t reach;   /* the largest sum of this term and the later ones */
    int64_t divisor; /* of every such sum, leaving out the term whose step is 1 */
} term_t;

typedef struct {
    term_t terms[MAX_TERMS + 1]; /* largest step first */
    int count;
    int budget;
    int64_t slack; /* the most that the term whose step is 1 can add */
} equation_t;

static void add_term(equation_t *equation, int64_t step, int64_t most) {
    if (step == 0 || most == 0) return;
    int place = 0;
    while (place < equation->count && equation->terms[place].step > step) place++;
    if (place < equation->count && equation->terms[place].step == step) {
        equation->terms[place].most += most;
        return;
    }
    for (int later = equation->count++; later > place; later--) equation->terms[later] = equation->terms[later - 1];
    equation->terms[place] = (term_t){step, most, 0, 0};
}

static void add_buffer_terms(equation_t *equation, const fl_buffer_t *buffer) {
    const int bytes = type_bytes(type_of(buffer));
    add_term(equation, 1, bytes - 1);
    for (int d = 0; d < buffer->dimensions; d++) {
        const int64_t step = (int64_t)buffer->dim[d].stride * bytes;
        add_term(equation, step < 0 ? -step : step, buffer->dim[d].extent - 1);
    }
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static void summarise_terms(equation_t *equation) {
    equation->terms[equation->count] = (term_t){0, 0, 0, 0};
    equation->slack = 0;
    for (int i = equation->count - 1; i >= 0; i--) {
        term_t *term = &equation->terms[i];
        term->reach = term->step * term->most + term[1].reach;
        if (term->step == 1) {
            equation->slack = term->most;
        } else {
            term->divisor = greatest_common_divisor(term->step, term[1].divisor);
        }
    }
}

/* A search that runs out of budget answers yes, which is the safe answer. */
static int has_solution(equation_t *equation, int first, int64_t total) {
    const term_t *term = &equation->terms[first];
    if (first == equation->count) return total == 0;
    if (term->divisor && total % term->divisor > equation->slack) return 0;
    const int64_t needed = total - term[1].reach;
    const int64_t lowest = needed > 0 ? (needed + term->step - 1) / term->step : 0;
    const int64_t highest = total / term->step < term->most ? total / term->step : term->most;
    for (int64_t x = lowest; x <= highest; x++) {
        if (--equation->budget < 0 || has_solution(equation, first + 1, total - x * term->step)) return 1;
    }
    return 0;
}

/* The addresses are those of the elements at the mins, both on the host or both on a device. */
static int shares_a_byte(const fl_buffer_t *a, uint64_t a_address, const fl_buffer_t *b, uint64_t b_address) {
    if (!a_address || !b_address) return 0;
    const span_t a_span = span_of(a), b_span = span_of(b);
    const uint64_t a_begin = a_address + (uint64_t)a_span.begin, a_end = a_address + (uint64_t)a_span.end;
    const uint64_t b_begin = b_address + (uint64_t)b_span.begin, b_end = b_address + (uint64_t)b_span.end;
    if (a_end <= b_begin || b_end <= a_begin || a_begin == a_end || b_begin == b_end) return 0;

    equation_t equation;
    equation.count = 0;
    equation.budget = SEARCH_BUDGET;
    add_buffer_terms(&equation, a);
    add_buffer_terms(&equation, b);
    summarise_terms(&equation);
    return has_solution(&equation, 0, (int64_t)(b_end - 1 - a_begin));
}

static int buffers_overlap(const fl_buffer_t *a, const fl_buffer_t *b) {
    return shares_a_byte(a, (uintptr_t)a->host, b, (uintptr_t)b->host) || shares_a_byte(a, a->device, b, b->device);
}
