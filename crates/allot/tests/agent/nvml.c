/* Stands in for NVIDIA's management library.
 *
 * The file that $STAND_IN names has a letter for each H100: `g` if it is good, `l` if it is lost,
 * `e` if its memory has failed, `m` if it is split in two, and `c` if asking for it crashes.
 * Without the file, the driver is not loaded. Minor numbers run against the indexes.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };

/* A handle is 1 plus the index, and that of an instance has 1 plus its number above it. */
#define INDEX(device) ((unsigned)((device) & 0xff) - 1)
#define INSTANCE(device) ((unsigned)((device) >> 8))

static char gpus[16];

int nvmlInit_v2(void) {
    FILE *file = fopen(getenv("STAND_IN"), "r");
    return file && fgets(gpus, sizeof gpus, file) ? 0 : DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = strlen(gpus);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) {
    if (gpus[index] == 'c') abort();
    *device = index + 1;
    return gpus[index] == 'l' ? GPU_IS_LOST : 0;
}

int nvmlDeviceGetUUID(uintptr_t device, char *text, unsigned size) {
    snprintf(text, size, "%s-%08x", INSTANCE(device) ? "MIG" : "GPU", (unsigned)device);
    return 0;
}

int nvmlDeviceGetName(uintptr_t device, char *text, unsigned size) {
    snprintf(text, size, "NVIDIA H100 80GB HBM3%s", INSTANCE(device) ? " MIG 3g.40gb" : "");
    return 0;
}

int nvmlDeviceGetMinorNumber(uintptr_t device, unsigned *minor) {
    *minor = strlen(gpus) - 1 - INDEX(device);
    return 0;
}

/* The total comes after the structure's version. */
int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, uint64_t *memory) {
    memory[1] = 81559ull << 20;
    return 0;
}

/* Each GPU is near the CPU that has its index. */
int nvmlDeviceGetCpuAffinity(uintptr_t device, unsigned words, unsigned long *cpus) {
    cpus[0] = 1ul << INDEX(device);
    return 0;
}

int nvmlDeviceGetTotalEccErrors(uintptr_t device, int kind, int counter, uint64_t *count) {
    *count = gpus[INDEX(device)] == 'e';
    return 0;
}

int nvmlDeviceGetMigMode(uintptr_t device, unsigned *current, unsigned *pending) {
    *current = *pending = gpus[INDEX(device)] == 'm';
    return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t device, unsigned *count) {
    *count = 7;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t device, unsigned index, uintptr_t *instance) {
    *instance = device | (index + 1) << 8;
    return index < 2 ? 0 : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(uintptr_t instance, unsigned *id) {
    *id = INSTANCE(instance);
    return 0;
}

int nvmlDeviceGetComputeInstanceId(uintptr_t instance, unsigned *id) {
    *id = 0;
    return 0;
}
