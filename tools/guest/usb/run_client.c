/* A libusb program for what `usbpci run` must do on a real USB stack. Usage: TRIAL BUS-PORT... */
#include <dirent.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../../tests/relay/dock.h"

static void open_dock(const char *port)
{
    libusb_device **list;
    char place[16];
    CHECK(libusb_get_device_list(NULL, &list) > 0)
    for (libusb_device **it = list; *it; it++) {
        sprintf(place, "%d-%d", libusb_get_bus_number(*it), libusb_get_port_number(*it));
        if (strcmp(place, port) == 0)
            CHECK(libusb_open(*it, &dock) == 0)
    }
    libusb_free_device_list(list, 1);
    CHECK(dock)
}

/* As tinygrad ends when it finds the link down. */
static int look_at_dead_link(void)
{
    uint8_t link;
    CHECK(libusb_control_transfer(dock, 0x40, 0xf3, 0, 0, NULL, 0, 1000) == 0)
    CHECK(libusb_control_transfer(dock, 0xc0, 0xe4, 0xb450, 0, &link, 1, 1000) == 1)
    return link == 0x78 ? 0 : 5;
}

static void say_ready(void)
{
    CHECK(fclose(fopen("/run/ready", "w")) == 0)
}

static int read_until_failure(void)
{
    static uint8_t data[4096];
    int result;
    say_ready();
    while ((result = stream(0, MEMORY, data, sizeof data)) == 0) {}
    printf("%s, %s\n", libusb_error_name(result), libusb_strerror(result));
    return 5;
}

/* The write is held back and reported as done, so only the exit can find that it is lost. */
static int write_after_unplugging(const char *port)
{
    char path[64];
    sprintf(path, "/sys/bus/usb/devices/%s", port);
    say_ready();
    while (access(path, F_OK) == 0)
        usleep(10000);
    CHECK(stream(1, MEMORY, "lost", 4) == 0)
    return 0;
}

/* The threads of a real-time program inherit its policy, ours too. */
static void schedule_all_threads(int policy)
{
    struct sched_param priority = {policy == SCHED_FIFO ? 50 : 0};
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *it; (it = readdir(threads));)
        if (it->d_name[0] != '.')
            sched_setscheduler(atoi(it->d_name), policy, &priority);
    closedir(threads);
    CHECK(sched_getscheduler(0) == policy)
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Prints the microseconds that a blocking transfer takes, and those of processor time in all
   threads. The relay makes each read of the link's state as one transfer, as it came. */
static int time_transfers(void)
{
    enum { COUNT = 2000 };
    uint8_t link;
    double start = seconds_on(CLOCK_MONOTONIC), busy = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    for (int done = 0; done < COUNT; done++)
        CHECK(libusb_control_transfer(dock, 0xc0, 0xe4, 0xb450, 0, &link, 1, 1000) == 1)
    printf("%.0f %.0f\n", (seconds_on(CLOCK_MONOTONIC) - start) * 1e6 / COUNT,
           (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - busy) * 1e6 / COUNT);
    return 0;
}

/* As the newest tinygrad uploads: it spins until a piece has gone. Returns the seconds taken. */
static double upload(int policy)
{
    static uint8_t piece[256 << 10];
    struct libusb_transfer *transfer = libusb_alloc_transfer(0);
    schedule_all_threads(policy);
    double start = seconds_on(CLOCK_MONOTONIC);
    for (int number = 0; number < 4; number++) {
        CHECK(libusb_control_transfer(dock, 0x40, 0xf2, 512, 0x1000 | number % 2 * 16, NULL, 0, 5000) == 0)
        libusb_fill_bulk_transfer(transfer, dock, 0x02, piece, sizeof piece, NULL, NULL, 5000);
        transfer->status = 0xff;
        CHECK(libusb_submit_transfer(transfer) == 0)
        while (__atomic_load_n(&transfer->status, __ATOMIC_ACQUIRE) == 0xff)
            CHECK(libusb_handle_events_timeout(NULL, &(struct timeval){0, 0}) == 0)
        CHECK(transfer->status == LIBUSB_TRANSFER_COMPLETED)
    }
    double taken = seconds_on(CLOCK_MONOTONIC) - start;
    schedule_all_threads(SCHED_OTHER);
    libusb_free_transfer(transfer);
    return taken;
}

/* A busy host only ever adds time, so the best of interleaved rounds are compared, and a miss gets
   more rounds. A stall is no matter of chance, and shows in the sum. */
static int compare_real_time(void)
{
    double best[2] = {1e9, 1e9}, sum[2] = {0, 0};
    int rounds = 0, is_close = 0;
    CHECK(sysconf(_SC_NPROCESSORS_ONLN) == 1)
    for (; rounds < 20 || !is_close; rounds++) {
        if (sum[0] + sum[1] > 20)
            break;
        for (int real_time = 0; real_time < 2; real_time++) {
            double seconds = upload(real_time ? SCHED_FIFO : SCHED_OTHER);
            sum[real_time] += seconds;
            best[real_time] = seconds < best[real_time] ? seconds : best[real_time];
        }
        is_close = best[1] <= 1.2 * best[0] && sum[1] <= 2 * sum[0];
    }
    printf("1 MiB takes %.2f ms, and %.2f ms in real time: %.2fx at best, %.2fx over %d rounds\n",
           1e3 * best[0], 1e3 * best[1], best[1] / best[0], sum[1] / sum[0], rounds);
    return !is_close;
}

static pthread_barrier_t both;

/* The data differs from port to port. */
static void *use_beside_another(void *port)
{
    uint32_t sent[64], back[64];
    open_dock(port);
    bring_up();
    pthread_barrier_wait(&both);
    for (int at = 0; at < 64; at++) {
        sent[at] = at * 0x01010101 + *(uint32_t *)port;
        CHECK(stream(1, MEMORY + 4 * at, &sent[at], 4) == 0)
    }
    pthread_barrier_wait(&both);
    CHECK(stream(0, MEMORY, back, sizeof back) == 0 && memcmp(sent, back, sizeof back) == 0)
    return NULL;
}

int main(int count, char **words)
{
    const char *trial = words[1];
    CHECK(count > 2 && libusb_init(NULL) == 0)
    if (strcmp(trial, "pair") == 0) {
        pthread_t other;
        pthread_barrier_init(&both, NULL, 2);
        CHECK(pthread_create(&other, NULL, use_beside_another, words[3]) == 0)
        use_beside_another(words[2]);
        return pthread_join(other, NULL);
    }
    open_dock(words[2]);
    /* Bringing the card up again would clear its memory. */
    if (strcmp(trial, "show") == 0) {
        char text[5] = "";
        CHECK(libusb_claim_interface(dock, 0) == 0 && stream(0, MEMORY, text, 4) == 0)
        return puts(text) < 0;
    }
    bring_up();
    if (strcmp(trial, "dead-link") == 0)
        return look_at_dead_link();
    if (strcmp(trial, "read") == 0)
        return read_until_failure();
    if (strcmp(trial, "lose") == 0)
        return write_after_unplugging(words[2]);
    if (strcmp(trial, "time") == 0)
        return time_transfers();
    if (strcmp(trial, "real-time") == 0)
        return compare_real_time();
    /* `exit` and `_exit` write their own names. */
    CHECK(stream(1, MEMORY, words[1], 4) == 0)
    if (strcmp(trial, "_exit") == 0)
        _exit(0);
    return 0;
}
