/* Stands in for NVIDIA's management library.
 *
 * The file that $STAND_IN names has a letter for each H100: `g` if it is good, `l` if it is lost,
 * `e` if its memory has failed, `m` if it is split in two, and `c` if asking for it crashes.
 * Without the file, the driver is not loaded. Minor numbers run against the indexes.
 *
 * Another file, with `.use` added to that name, says what the GPUs do. It is read at each call.
 * Without a line of its own, a GPU is idle and empty. Times are Unix microseconds.
 *
 *     gpu INDEX PERCENT MEBIBYTES          it computes, and has done so for as long as it remembers
 *     process INDEX PERCENT MEBIBYTES PID  one process's part in that
 *     burst INDEX TIME                     one sample at 100%
 *     pause INDEX TIME                     it has no samples from before then
 *     decoding INDEX                       it decodes video
 *     mps INDEX                            it has a client of MPS
 *     failing INDEX                        each question about its use gets an error
 *     hanging INDEX                        those get no answer for as long as the line is there
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };

/* A handle is 1 plus the index, and that of an instance has 1 plus its number above it. */
#define INDEX(device) ((unsigned)((device) & 0xff) - 1)
#define INSTANCE(device) ((unsigned)((device) >> 8))

static char gpus[16];

enum { MOST_LINES = 8 };
typedef uint64_t Lines[MOST_LINES][3];

/* Counts the GPU's lines that begin with `word`, and gives the numbers after each one's index. */
static unsigned find(uintptr_t device, const char *word, Lines numbers) {
    char line[4096], first[16];
    unsigned count = 0, index;
    snprintf(line, sizeof line, "%s.use", getenv("STAND_IN"));
    FILE *file = fopen(line, "r");
    while (file && count < MOST_LINES && fgets(line, sizeof line, file)) {
        uint64_t read[3] = {0};
        if (sscanf(line, "%15s %u %lu %lu %lu", first, &index, read, read + 1, read + 2) >= 2
            && !strcmp(first, word) && index == INDEX(device))
            memcpy(numbers[count++], read, sizeof read);
    }
    if (file) fclose(file);
    return count;
}

static int has(uintptr_t device, const char *word) {
    Lines ignored;
    return find(device, word, ignored) > 0;
}

static uint64_t now(void) {
    struct timeval time;
    gettimeofday(&time, NULL);
    return time.tv_sec * 1000000ull + time.tv_usec;
}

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

/* Only questions about use begin with this. */
int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *device) {
    *device = strtoul(uuid + strlen("GPU-"), NULL, 16);
    while (has(*device, "hanging")) usleep(10000);
    return has(*device, "failing") ? GPU_IS_LOST : 0;
}

/* After the structure's version come the total, reserved, free and used bytes. */
int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, uint64_t *memory) {
    Lines gpu = {0};
    find(device, "gpu", gpu);
    memory[1] = 81559ull << 20;
    memory[4] = gpu[0][1] << 20;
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

/* Ten seconds of them. Each is a time and a value. */
int nvmlDeviceGetSamples(uintptr_t device, int kind, uint64_t since, int *type, unsigned *count,
                         uint64_t (*samples)[2]) {
    enum { COMPUTING = 1, DECODING = 4, UNSIGNED = 1, KEPT = 100, PERIOD = 100000 };
    if (gpus[INDEX(device)] == 'm') return NOT_SUPPORTED;
    *type = UNSIGNED;
    *count = KEPT + 1;
    if (!samples) return 0;

    Lines gpu = {0}, pause = {0}, burst;
    find(device, "gpu", gpu);
    find(device, "pause", pause);
    uint64_t percent = kind == COMPUTING ? gpu[0][0] : kind == DECODING && has(device, "decoding");
    uint64_t newest = now();
    *count = 0;
    for (uint64_t time = newest; *count < KEPT && time > pause[0][0]; time -= PERIOD)
        memcpy(samples[(*count)++], (uint64_t[]){time, percent}, sizeof *samples);
    if (kind == COMPUTING && find(device, "burst", burst) && burst[0][0] > newest - KEPT * PERIOD)
        memcpy(samples[(*count)++], (uint64_t[]){burst[0][0], 100}, sizeof *samples);
    return *count ? 0 : NOT_FOUND;
}

struct process_sample {
    unsigned id;
    uint64_t time;
    unsigned computing, copying, encoding, decoding;
};

/* As the driver does, it leaves out idle processes, and calls it an error if none is left. */
int nvmlDeviceGetProcessUtilization(uintptr_t device, struct process_sample *samples,
                                    unsigned *count, uint64_t since) {
    *count = MOST_LINES;
    if (!samples) return TOO_SMALL;
    Lines lines;
    *count = 0;
    for (unsigned at = 0, all = find(device, "process", lines); at < all; at++)
        if (lines[at][0])
            samples[(*count)++] = (struct process_sample){lines[at][2], now(), lines[at][0]};
    return *count ? 0 : NOT_FOUND;
}

struct process {
    unsigned id;
    uint64_t bytes;
    unsigned instances[2];
};

static int list(uintptr_t device, const char *word, unsigned *count, struct process *processes) {
    Lines lines;
    unsigned room = *count;
    *count = find(device, word, lines);
    if (*count > room) return TOO_SMALL;
    for (unsigned at = 0; at < *count; at++)
        processes[at] = (struct process){lines[at][2], lines[at][1] << 20};
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, void *processes) {
    return list(device, "process", count, processes);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(uintptr_t device, unsigned *count, void *processes) {
    return list(device, "mps", count, processes);
}
