/* A stand-in for libnvidia-ml.so.1, loaded by the real pynvml.
 *
 * Every call reads its answer from the file STATE_PATH, so a test can change a running agent's GPUs.
 * Each line is "KEY VALUE", and a GPU's keys start with its position, as in "0.model Tesla T4".
 * A key that is missing is "not supported". nvml.py writes the file.
 * Xids are lines of "POSITION XID" that it appends to XIDS_PATH.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
enum { TEMPERATURE_GPU = 0, UNCORRECTED = 1, VOLATILE = 0, XID_EVENT = 8 };
enum { LINE = 1024, MOST_GPUS = 64 };

/* A position plus one, since a handle is never null. */
typedef uintptr_t Device;
static const Device DRIVER = 0;

typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { Device device; unsigned long long type, data; unsigned gpu_instance, compute_instance; } Event;
/* Places in the file of Xids: the next to read, and for each registered GPU the first that counts, plus one. */
typedef struct { long next, first[MOST_GPUS]; } EventSet;

static int find(Device device, const char *key, char *value, unsigned size) {
    char prefix[64], line[LINE];
    int length = device == DRIVER ? snprintf(prefix, sizeof prefix, "%s ", key)
                                  : snprintf(prefix, sizeof prefix, "%u.%s ", (unsigned)device - 1, key);
    int status = NOT_SUPPORTED;
    FILE *state = fopen(STATE_PATH, "re");
    if (!state) return status;
    while (status != SUCCESS && fgets(line, sizeof line, state)) {
        if (strncmp(line, prefix, length) != 0) continue;
        line[strcspn(line, "\n")] = '\0';
        snprintf(value, size, "%s", line + length);
        status = SUCCESS;
    }
    fclose(state);
    return status;
}

/* The code with which every call about this device fails, if there is one. */
static int fault(Device device) {
    char code[16];
    if (find(DRIVER, "crashes", code, sizeof code) == SUCCESS) raise(SIGSEGV);
    return find(device, "error", code, sizeof code) == SUCCESS ? atoi(code) : SUCCESS;
}

static int text(Device device, const char *key, char *value, unsigned size) {
    int status = fault(device);
    return status != SUCCESS ? status : find(device, key, value, size);
}

static int number(Device device, const char *key, unsigned *value) {
    char digits[16];
    int status = text(device, key, digits, sizeof digits);
    if (status == SUCCESS) *value = atoi(digits);
    return status;
}

int nvmlInitWithFlags(unsigned flags) { return fault(DRIVER); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { return text(DRIVER, "version", version, size); }
int nvmlSystemGetCudaDriverVersion_v2(unsigned *version) { return number(DRIVER, "cuda", version); }
int nvmlDeviceGetCount_v2(unsigned *count) { return number(DRIVER, "count", count); }
int nvmlDeviceGetName(Device device, char *name, unsigned size) { return text(device, "model", name, size); }
int nvmlDeviceGetUUID(Device device, char *uuid, unsigned size) { return text(device, "uuid", uuid, size); }
int nvmlDeviceGetMinorNumber(Device device, unsigned *minor) { return number(device, "minor", minor); }

int nvmlDeviceGetHandleByIndex_v2(unsigned position, Device *device) {
    *device = position + 1;
    return fault(*device);
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization *rates) {
    number(device, "memory_traffic", &rates->memory);
    return number(device, "utilization", &rates->gpu);
}

int nvmlDeviceGetMemoryInfo(Device device, Memory *memory) {
    char figures[LINE];
    int status = text(device, "memory", figures, sizeof figures);
    if (status != SUCCESS) return status;
    sscanf(figures, "%llu %llu", &memory->total, &memory->used);
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *processes) {
    char pairs[LINE];
    int status = text(device, "processes", pairs, sizeof pairs), taken;
    if (status != SUCCESS) return status;
    unsigned room = *count;
    Process process = {0};
    *count = 0;
    for (char *rest = pairs; sscanf(rest, "%u %llu%n", &process.pid, &process.memory, &taken) == 2; rest += taken) {
        if (*count < room) processes[*count] = process;
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetTemperature(Device device, unsigned sensor, unsigned *celsius) {
    return sensor == TEMPERATURE_GPU ? number(device, "temperature", celsius) : INVALID_ARGUMENT;
}

int nvmlDeviceGetTotalEccErrors(Device device, unsigned type, unsigned counter, unsigned long long *count) {
    unsigned errors = 0;
    int status = number(device, type == UNCORRECTED ? "uncorrectable_errors" : "corrected_errors", &errors);
    /* The aggregate counter also has those from before the driver was loaded. */
    *count = counter == VOLATILE ? errors : errors + 1;
    return status;
}

int nvmlDeviceGetRemappedRows(Device device, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                              unsigned *failed) {
    char figures[LINE];
    int status = text(device, "remapped_rows", figures, sizeof figures);
    if (status == SUCCESS) sscanf(figures, "%u %u %u %u", corrected, uncorrected, pending, failed);
    return status;
}

int nvmlDeviceGetSupportedEventTypes(Device device, unsigned long long *types) {
    unsigned mask = 0;
    int status = number(device, "event_types", &mask);
    *types = mask;
    return status;
}

int nvmlEventSetCreate(EventSet **set) {
    *set = calloc(1, sizeof **set);
    return SUCCESS;
}

int nvmlEventSetFree(EventSet *set) {
    free(set);
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(Device device, unsigned long long types, EventSet *set) {
    unsigned long long supported;
    int status = nvmlDeviceGetSupportedEventTypes(device, &supported);
    if (status != SUCCESS) return status;
    if (types & ~supported) return NOT_SUPPORTED;
    FILE *xids = fopen(XIDS_PATH, "re");
    fseek(xids, 0, SEEK_END);
    if (types & XID_EVENT) set->first[device - 1] = ftell(xids) + 1;
    fclose(xids);
    return SUCCESS;
}

static int next_xid(EventSet *set, Event *event) {
    char line[LINE];
    int status = TIMEOUT;
    FILE *xids = fopen(XIDS_PATH, "re");
    if (!xids) return status;
    fseek(xids, set->next, SEEK_SET);
    while (status != SUCCESS && fgets(line, sizeof line, xids) && strchr(line, '\n')) {
        unsigned position, xid;
        sscanf(line, "%u %u", &position, &xid);
        if (set->first[position] && set->next >= set->first[position] - 1) {
            *event = (Event){position + 1, XID_EVENT, xid, UINT32_MAX, UINT32_MAX};
            status = SUCCESS;
        }
        set->next = ftell(xids);
    }
    fclose(xids);
    return status;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    for (; next_xid(set, event) != SUCCESS; --milliseconds) {
        if (!milliseconds) return TIMEOUT;
        usleep(1000);
    }
    return SUCCESS;
}

/* Of two GPUs: the first has a key for the second, as in "0.ancestor_1 10". */
static int of_pair(Device one, Device other, const char *name, unsigned *value) {
    char key[32];
    snprintf(key, sizeof key, "%s_%u", name, (unsigned)other - 1);
    return number(one, key, value);
}

int nvmlDeviceGetTopologyCommonAncestor(Device one, Device other, unsigned *level) {
    return of_pair(one, other, "ancestor", level);
}

int nvmlDeviceGetP2PStatus(Device one, Device other, unsigned capability, unsigned *status) {
    enum { NVLINK = 2, NO_PEER = 5 };
    if (capability != NVLINK || of_pair(one, other, "nvlink", status) != SUCCESS) *status = NO_PEER;
    return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(Device device, unsigned words, unsigned long *mask) {
    unsigned low = 0;
    int status = number(device, "affinity", &low);
    mask[0] = low;
    return status;
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    unsigned slots;
    int status = number(device, "slots", &slots);
    *current = *pending = 1;
    return status;
}

int nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned *count) { return number(device, "slots", count); }

/* A slice has a position too, beyond those of the GPUs. */
int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned slot, Device *slice) {
    enum { NOT_FOUND = 6 };
    unsigned position = 0;
    int status = of_pair(device, slot + 1, "slice", &position);
    *slice = position + 1;
    return status == NOT_SUPPORTED ? NOT_FOUND : status;
}

int nvmlDeviceGetAttributes_v2(Device device, unsigned *attributes) {
    enum { COMPUTE_SLICES = 7 };
    return number(device, "compute_slices", &attributes[COMPUTE_SLICES]);
}
