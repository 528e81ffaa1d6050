/* Times blocking transfers on one dock: through our libusb, which LIBUSB_PATH names, and through
   the system's, which is the argument. libusb_transfer.sh runs it. */
#include <dlfcn.h>
#include <libusb-1.0/libusb.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 30, WARM_UP = 5, CALLS = 40 };

#define FIND(name) __typeof__(name) *name = dlsym(side->library, #name)
#define CHECK(condition)                                                                           \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                    \
        exit(1);                                                                                   \
    }

struct side {
    void *library;
    libusb_device_handle *dock;
    double micros[2][ROUNDS * CALLS];
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e6 * time.tv_sec + time.tv_nsec / 1e3;
}

static void open_dock(struct side *side, const char *path)
{
    CHECK(path && (side->library = dlopen(path, RTLD_NOW)))
    FIND(libusb_init);
    FIND(libusb_open_device_with_vid_pid);
    CHECK(libusb_init(NULL) == 0 && (side->dock = libusb_open_device_with_vid_pid(NULL, 0x3801, 1)))
}

/* Reads of one byte, as for a fence, and then uploads of half the SRAM without their arming. */
static void measure(struct side *side, int round)
{
    static unsigned char data[256 << 10];
    FIND(libusb_claim_interface);
    FIND(libusb_release_interface);
    FIND(libusb_control_transfer);
    FIND(libusb_bulk_transfer);
    CHECK(libusb_claim_interface(side->dock, 0) == 0)
    for (int is_upload = 0; is_upload < 2; is_upload++) {
        for (int call = -WARM_UP; call < CALLS; call++) {
            int slots = 0x1000 | (call & 1) * 16;
            if (is_upload)
                CHECK(libusb_control_transfer(side->dock, 0x40, 0xf2, 512, slots, NULL, 0, 5000) == 0)
            double start = now();
            CHECK(is_upload
                      ? libusb_bulk_transfer(side->dock, 0x02, data, sizeof data, NULL, 5000) == 0
                      : libusb_control_transfer(side->dock, 0xc0, 0xe4, 0xa800, 0, data, 1, 5000) == 1)
            if (call >= 0)
                side->micros[is_upload][round * CALLS + call] = now() - start;
        }
    }
    CHECK(libusb_release_interface(side->dock, 0) == 0)
}

static int compare(const void *a, const void *b)
{
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double median(double *micros)
{
    qsort(micros, ROUNDS * CALLS, sizeof *micros, compare);
    return micros[ROUNDS * CALLS / 2];
}

int main(int count, char **words)
{
    static struct side ours, systems;
    CHECK(count == 2)
    open_dock(&ours, getenv("LIBUSB_PATH"));
    open_dock(&systems, words[1]);
    for (int round = 0; round < ROUNDS; round++) {
        measure(&ours, round);
        measure(&systems, round);
    }
    const char *names[] = {"control read of 1 byte", "bulk write of 256 KiB"};
    for (int kind = 0; kind < 2; kind++) {
        double our = median(ours.micros[kind]), their = median(systems.micros[kind]);
        printf("%s: usbpci %.0f us, libusb %.0f us, ratio %.2f\n", names[kind], our, their, our / their);
    }
    return 0;
}
