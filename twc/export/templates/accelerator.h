/* A workspace holds the state and all that a run writes besides its outputs, where the accelerator can reach it. It
 * needs no alignment and no initial contents, but must not move. Several can take turns on one device. */
#define ${MODEL}_WORKSPACE_BYTES ((size_t)$bytes)

/* Checks the machine, and sets up a workspace with the initial state. `device` must outlive it. */
int ${model}_setup(void *workspace, size_t bytes, const twc_device *device);

/* The two halves of ${model}_run, which take the same `sizes`. The second gives TWC_BUSY until the run has ended, which
 * also raises the interrupt. */
int ${model}_start(void *workspace, const void *const inputs[], void *const outputs[], int64_t sizes[]);
int ${model}_finish(void *workspace, int64_t sizes[]);
