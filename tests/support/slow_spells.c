/* Halves the server's speed again and again: of every SPELL_PERIOD units, the last SPELL_LENGTH are slow. The unit is
 * a second of the wall clock, or with SPELL_BY_PASSES a pass of the model since the launch.
 *
 *     cc -shared -fPIC -o slow_spells.so slow_spells.c
 *     SPELL_PERIOD=20 SPELL_LENGTH=5 LD_PRELOAD=$PWD/slow_spells.so llama-server ...
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void end_pass(long start_us) {
    static long passes;
    long period = atol(getenv("SPELL_PERIOD")), length = atol(getenv("SPELL_LENGTH"));
    long position = getenv("SPELL_BY_PASSES") ? passes++ : start_us / 1000000;
    if (position % period >= period - length) usleep(now_us() - start_us);
}

/* Build 9222 passes its batch by value, so the arrays matter only for their size. */
struct batch { int tokens; void *arrays[6]; };

int llama_decode(void *context, struct batch batch) {
    int (*decode)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    long start_us = now_us();
    int status = decode(context, batch);
    end_pass(start_us);
    return status;
}

int llama_process(void *context, int type, void *batch) {
    int (*process)(void *, int, void *) = dlsym(RTLD_NEXT, "llama_process");
    long start_us = now_us();
    int status = process(context, type, batch);
    end_pass(start_us);
    return status;
}
