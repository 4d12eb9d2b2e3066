// The host's regions and the library's calls both work, on the threads that the argument names:
// `workers`, `openmp`, or `installed` for a oneDNN that brings a runtime of its own.

#define _GNU_SOURCE
#include <dirent.h>
#include <link.h>
#include <sched.h>
#include <stdbool.h>

#include "work.h"

static int count_runtime(struct dl_phdr_info *library, size_t size, void *count) {
    (void)size;
    const char *path = library->dlpi_name;
    *(int *)count += strstr(path, "/libgomp") || strstr(path, "/libomp") || strstr(path, "/libiomp");
    return 0;
}

static int loaded_runtimes(void) {
    int count = 0;
    dl_iterate_phdr(count_runtime, &count);
    return count;
}

static int cores_of(pid_t thread) {
    cpu_set_t cores;
    EXPECT(sched_getaffinity(thread, sizeof cores, &cores) == 0);
    return CPU_COUNT(&cores);
}

static bool is_worker(pid_t thread) {
    char path[64], name[32] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/comm", thread);
    FILE *file = fopen(path, "r");
    EXPECT(file && fgets(name, sizeof name, file) && fclose(file) == 0);
    return strcmp(name, "onednn-worker\n") == 0;
}

typedef struct {
    int of_openmp;
    int workers;
} Threads;

// Each worker must be free to run on all the `cores` of the process.
static Threads count_threads(int cores) {
    Threads threads = {0, 0};
    DIR *folder = opendir("/proc/self/task");
    EXPECT(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const pid_t thread = atoi(entry->d_name);
        if (thread == 0) continue;
        if (is_worker(thread)) {
            EXPECT(cores_of(thread) == cores);
            ++threads.workers;
        } else {
            ++threads.of_openmp;
        }
    }
    closedir(folder);
    return threads;
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    const char *kind = arguments[1];
    omp_set_num_threads(TEAM);
    expect_right_sum();
    const int own_cores = cores_of(0), cores = omp_get_num_procs();
    expect_right_softmax(onednn_rs_run);
    EXPECT(cores_of(0) == own_cores);
    expect_right_sum();

    // A second runtime that had run anything would have a team of its own.
    const Threads threads = count_threads(cores);
    EXPECT(threads.of_openmp == TEAM);
    EXPECT((threads.workers > 0) == (strcmp(kind, "workers") == 0 && cores > 1));
    EXPECT(loaded_runtimes() == 1 || strcmp(kind, "installed") == 0);
    return 0;
}
