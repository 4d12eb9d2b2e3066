// A child loads the library that its argument names, after its parent has used OpenMP.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

enum { SECONDS_TO_HANG = 60 };

int main(int count, char **arguments) {
    EXPECT(count == 2);
    expect_right_sum();
    const pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_TO_HANG);
        void *library = dlopen(arguments[1], RTLD_NOW);
        EXPECT(library);
        const union {
            void *symbol;
            Run *run;
        } found = {dlsym(library, "onednn_rs_run")};
        EXPECT(found.symbol);
        expect_right_softmax(found.run);
        _exit(0);
    }
    int status = -1;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    return 0;
}
