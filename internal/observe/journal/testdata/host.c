// host FOLDER FILE_BYTES has the library write a journal under a limit on the size of files.
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

void Record(char *folder);

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    // Go leaves this signal to a C program, and by default it kills the process.
    signal(SIGXFSZ, SIG_DFL);
    struct rlimit limit = {atoi(argv[2]), atoi(argv[2])};
    if (setrlimit(RLIMIT_FSIZE, &limit) != 0)
        return 1;
    Record(argv[1]);
    return 0;
}
