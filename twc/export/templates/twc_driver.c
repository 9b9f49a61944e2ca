/* Written by twc export. It is freestanding C99: it calls no library, and keeps no data outside a workspace. */
#include "twc_driver.h"

/* The start of a workspace. What the machine has been lent to write follows it. */
typedef struct session {
    const struct session *self;
    const twc_program *program;
    const twc_device *device;
    uint32_t is_running, loan_count;
} session;

typedef struct { void *data; size_t bytes; } loan;

typedef char the_records_fit[sizeof(session) <= $head && sizeof(loan) <= $segment ? 1 : -1];

static session *session_in(void *workspace) {
    return (session *)((char *)workspace + (0 - (uintptr_t)workspace) % TWC_ALIGNMENT);
}

static session *checked_session(const twc_program *program, void *workspace) {
    session *s = workspace ? session_in(workspace) : NULL;
    return s && s->self == s && s->program == program ? s : NULL;
}

static void *at(session *s, size_t offset) { return (char *)s + offset; }
static loan *loans(session *s) { return (loan *)at(s, $head); }
static int64_t *is_broken(session *s) { return (int64_t *)at(s, s->program->state.start); }
static int64_t *held(session *s) { return (int64_t *)at(s, s->program->state.start + $held); }

static uint32_t get(const twc_device *device, uint32_t offset) { return device->read(device->context, offset); }
static void set(session *s, uint32_t offset, uint32_t value) { s->device->write(s->device->context, offset, value); }

/* The interrupt stays set until a run's results have been taken, whichever workspace it was in. */
static int is_taken(const twc_device *device) {
    return get(device, TWC_REGISTER_STATUS) & TWC_STATUS_RUNNING || get(device, TWC_REGISTER_INTERRUPT);
}

/* With zeros if there is no source. It is volatile so that the compiler makes no call to memset of it. */
static void fill(void *to, const void *from, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) ((volatile unsigned char *)to)[i] = from ? ((const unsigned char *)from)[i] : 0;
}

static uint32_t lend(session *s, const void *data, size_t bytes) {
    return bytes ? s->device->lend(s->device->context, data, bytes) : 0;
}

static void set_segment(session *s, uint32_t slot, const void *data, size_t bytes) {
    set(s, TWC_REGISTER_SEGMENTS + 8 * slot, lend(s, data, bytes));
    set(s, TWC_REGISTER_SEGMENTS + 8 * slot + 4, (uint32_t)bytes);
}

static void set_written_segment(session *s, uint32_t slot, void *data, size_t bytes, int needs_zeros) {
    loan *record = &loans(s)[s->loan_count++];
    record->data = data, record->bytes = bytes;
    if (needs_zeros) fill(data, NULL, bytes);
    set_segment(s, slot, data, bytes);
}

int twc_driver_setup(const twc_program *program, void *workspace, size_t bytes, const twc_device *device) {
    if (!workspace || bytes < program->workspace_bytes) return TWC_BAD_WORKSPACE;
    if (get(device, TWC_REGISTER_IDENTITY) != TWC_IDENTITY || get(device, TWC_REGISTER_MACHINE) != program->machine)
        return TWC_UNSUPPORTED_MACHINE;
    session *s = session_in(workspace);
    if (is_taken(device) && s->self == s && s->is_running) return TWC_BUSY;
    s->self = s, s->program = program, s->device = device, s->is_running = 0;
    return twc_driver_reset(program, workspace);
}

int twc_driver_reset(const twc_program *program, void *workspace) {
    session *s = checked_session(program, workspace);
    if (!s) return TWC_BAD_WORKSPACE;
    if (s->is_running) return TWC_BUSY;
    fill(at(s, program->state.start), NULL, program->state.bytes);
    for (const twc_state_tensor *each = program->states; each < program->states + program->state_count; each++)
        if (each->initial) fill(at(s, program->state.start + each->start), each->initial, each->bytes);
    return TWC_OK;
}

int twc_driver_state(const twc_program *program, void *workspace, void **state, int64_t sizes[]) {
    session *s = checked_session(program, workspace);
    if (!s) return TWC_BAD_WORKSPACE;
    if (s->is_running) return TWC_BUSY;
    if (state) *state = at(s, program->state.start);
    if (sizes) program->give_state_sizes(held(s), sizes);
    return TWC_OK;
}

static void set_segments(session *s, const void *const inputs[], void *const outputs[], const int64_t sizes[],
                         int64_t shape[]) {
    const twc_program *p = s->program;
    uint32_t written = p->output_count + p->state_count + (p->reported.bytes != 0), slot = TWC_SLOT_OUTPUT;
    uint32_t count = (uint32_t)twc_greatest(TWC_SLOT_INPUT + 2 * p->input_count, TWC_SLOT_OUTPUT + 2 * written) - 1;
    for (uint32_t unused = 0; unused < count; unused++) set_segment(s, unused, NULL, 0);
    set(s, TWC_REGISTER_SEGMENT_COUNT, count);

    s->loan_count = 0;
    set_segment(s, TWC_SLOT_CONSTANTS, p->constants.data, p->constants.bytes);
    set_written_segment(s, TWC_SLOT_SHARED, at(s, p->shared.start), p->shared.bytes, p->needs_zeros);
    set_written_segment(s, TWC_SLOT_PRIVATE, at(s, p->own.start), p->own.bytes, p->needs_zeros);
    for (uint32_t i = 0; i < p->input_count; i++)
        set_segment(s, TWC_SLOT_INPUT + 2 * i, inputs[i], p->input_shape((int)i, sizes, shape));
    for (uint32_t i = 0; i < p->output_count; i++, slot += 2) {
        size_t bytes = p->reported.bytes ? p->outputs[i].bytes : p->output_shape((int)i, sizes, shape);
        set_written_segment(s, slot, outputs[i], bytes, p->needs_zeros);
    }
    for (uint32_t i = 0; i < p->state_count; i++, slot += 2)
        set_written_segment(s, slot, at(s, p->state.start + p->states[i].start), p->states[i].bytes, 0);
    if (p->reported.bytes) set_written_segment(s, slot, at(s, p->reported.start), p->reported.bytes, 1);
}

int twc_driver_start(const twc_program *program, void *workspace, const void *const inputs[], void *const outputs[],
                     int64_t sizes[], int64_t shape[]) {
    session *s = checked_session(program, workspace);
    if (!s) return TWC_BAD_WORKSPACE;
    if (s->is_running || is_taken(s->device)) return TWC_BUSY;
    if (*is_broken(s)) return TWC_NEEDS_RESET;
    if (program->dim_count && !sizes) return TWC_BAD_SIZE;
    int status = program->check_sizes(held(s), sizes);
    if (status != TWC_OK) return status;

    set(s, TWC_REGISTER_CODE_ADDRESS, lend(s, program->opcodes.data, program->opcodes.bytes));
    set(s, TWC_REGISTER_INDEX_ADDRESS, lend(s, program->line_index.data, program->line_index.bytes));
    set(s, TWC_REGISTER_OPCODE_COUNT, program->opcode_count);
    set_segments(s, inputs, outputs, sizes, shape);
    for (uint32_t i = 0; i < program->argument_count; i++) {
        set(s, TWC_REGISTER_ARGUMENTS + 8 * i, (uint32_t)sizes[i]);
        set(s, TWC_REGISTER_ARGUMENTS + 8 * i + 4, (uint32_t)(sizes[i] >> 32));
    }
    s->is_running = 1;
    set(s, TWC_REGISTER_CONTROL, TWC_CONTROL_START);
    return TWC_OK;
}

int twc_driver_finish(const twc_program *program, void *workspace, int64_t sizes[]) {
    session *s = checked_session(program, workspace);
    if (!s || !s->is_running) return TWC_BAD_WORKSPACE;
    if (program->dim_count && !sizes) return TWC_BAD_SIZE;
    uint32_t status = get(s->device, TWC_REGISTER_STATUS);
    if (status & TWC_STATUS_RUNNING) return TWC_BUSY;
    s->is_running = 0;
    set(s, TWC_REGISTER_INTERRUPT, 1);
    for (loan *each = loans(s); each < loans(s) + s->loan_count; each++)
        if (each->bytes && s->device->take_back) s->device->take_back(s->device->context, each->data, each->bytes);
    if (status & TWC_STATUS_HALTED) {
        program->finish_sizes(held(s), (const int64_t *)at(s, program->reported.start), sizes);
        return TWC_OK;
    }
    *is_broken(s) = program->state_count != 0;
    switch (get(s->device, TWC_REGISTER_FAULT)) {
    case TWC_FAULT_INDEX_OUT_OF_RANGE: return TWC_BAD_INDEX;
    case TWC_FAULT_DIVISION_BY_ZERO: return TWC_DIVISION_BY_ZERO;
    case TWC_FAULT_CHECK_FAILED: return TWC_CHECK_FAILED;
    default: return TWC_FAULT;
    }
}
