/* A libusb program that drives a simulated RX 7900 XTX. Its argument names what it tries. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "dock.h"

static libusb_device_handle *opened;

/* Keeps each dock of this vendor, or of any for zero, and returns how many there are. */
static int search(int vendor, libusb_device **found)
{
    libusb_device **list;
    struct libusb_device_descriptor descriptor;
    int count = libusb_get_device_list(NULL, &list), matches = 0;
    CHECK(count > 0 && !list[count])
    for (int at = 0; at < count; at++) {
        CHECK(libusb_get_device_descriptor(list[at], &descriptor) == 0)
        int is_dock = descriptor.idVendor == 0x3801 || descriptor.idVendor == 0xadd1;
        if (is_dock && descriptor.idProduct == 1 && (!vendor || descriptor.idVendor == vendor))
            *found = libusb_ref_device(list[at]), matches++;
    }
    libusb_free_device_list(list, 1);
    return matches;
}

static void open_dock(int vendor)
{
    libusb_device *found;
    struct libusb_device_descriptor descriptor;
    unsigned char text[64];
    CHECK(libusb_init(NULL) == 0 && search(vendor, &found) == 1)
    CHECK(search(0x3801, &found) + search(0xadd1, &found) == 1 && libusb_open(found, &dock) == 0)
    CHECK(libusb_get_device_descriptor(libusb_get_device(dock), &descriptor) == 0)
    CHECK(descriptor.idVendor == (vendor ? vendor : 0x3801))
    CHECK(libusb_get_string_descriptor_ascii(dock, descriptor.iProduct, text, 7) == 6)
    CHECK(strcmp((char *)text, "custom") == 0)
    opened = dock;
    bring_up();
}

static void *write_and_read(void *number)
{
    uint64_t base = MEMORY + 0x1000 * (uintptr_t)number;
    uint32_t back[100];
    uint8_t link;
    dock = opened;
    for (uint32_t at = 0; at < 100; at++)
        CHECK(stream(1, base + 4 * at, &(uint32_t){base + at}, 4) == 0)
    CHECK(libusb_control_transfer(dock, 0xc0, 0xe4, 0xb450, 0, &link, 1, 0) == 1 && link == 0x78)
    CHECK(stream(0, base, back, sizeof back) == 0)
    for (uint32_t at = 0; at < 100; at++)
        CHECK(back[at] == (uint32_t)base + at)
    return NULL;
}

static void threads(void)
{
    pthread_t workers[4];
    for (uintptr_t number = 0; number < 4; number++)
        CHECK(pthread_create(&workers[number], NULL, write_and_read, (void *)number) == 0)
    for (int number = 0; number < 4; number++)
        pthread_join(workers[number], NULL);
}

static void note_end(struct libusb_transfer *transfer)
{
    *(int *)transfer->user_data = 1;
}

static void asynchronous(void)
{
    static uint8_t sectors[1024] = {1, 2, 3, 4}, packet[8 + 4];
    struct libusb_transfer *transfer = libusb_alloc_transfer(0);
    int has_ended = 0;

    /* With no callback, and no further call. */
    CHECK(libusb_control_transfer(dock, 0x40, 0xf2, 2, 0x0100, NULL, 0, 1000) == 0)
    libusb_fill_bulk_transfer(transfer, dock, 0x02, sectors, sizeof sectors, NULL, NULL, 1000);
    transfer->status = 0xff;
    CHECK(libusb_submit_transfer(transfer) == 0)
    for (int tries = 0; __atomic_load_n(&transfer->status, __ATOMIC_ACQUIRE) == 0xff; tries++)
        CHECK(tries < 20000 && usleep(1000) == 0)
    CHECK(transfer->status == LIBUSB_TRANSFER_COMPLETED && transfer->actual_length == 1024)

    libusb_fill_control_setup(packet, 0xc0, 0xe4, 0xf000, 0, 4);
    libusb_fill_control_transfer(transfer, dock, packet, note_end, &has_ended, 1000);
    CHECK(libusb_submit_transfer(transfer) == 0)
    CHECK(libusb_submit_transfer(transfer) == LIBUSB_ERROR_BUSY)
    while (!has_ended)
        CHECK(libusb_handle_events_completed(NULL, &has_ended) == 0)
    CHECK(transfer->actual_length == 4 && memcmp(packet + 8, sectors, 4) == 0)

    /* Nothing is armed, so nothing comes. */
    CHECK(libusb_bulk_transfer(dock, 0x81, sectors, 1024, NULL, 50) == LIBUSB_ERROR_TIMEOUT)
    libusb_fill_bulk_transfer(transfer, dock, 0x81, sectors, 1024, note_end, &has_ended, 0);
    CHECK(libusb_submit_transfer(transfer) == 0 && libusb_cancel_transfer(transfer) == 0)
    for (has_ended = 0; !has_ended;)
        CHECK(libusb_handle_events(NULL) == 0)
    CHECK(transfer->status == LIBUSB_TRANSFER_CANCELLED)
    libusb_free_transfer(transfer);
}

static _Atomic int callbacks, is_in_callback;

static void count_slowly(struct libusb_transfer *transfer)
{
    CHECK(is_in_callback++ == 0 && (intptr_t)transfer->user_data == callbacks)
    usleep(2000);
    is_in_callback--;
    callbacks++;
}

static void *handle_events(void *wanted)
{
    while (callbacks < (intptr_t)wanted)
        CHECK(libusb_handle_events(NULL) == 0)
    return NULL;
}

static void start_upload(libusb_transfer_cb_fn callback, intptr_t number)
{
    static uint8_t sector[512];
    struct libusb_transfer *transfer = libusb_alloc_transfer(0);
    CHECK(libusb_control_transfer(dock, 0x40, 0xf2, 1, 0x0100, NULL, 0, 1000) == 0)
    transfer->flags = LIBUSB_TRANSFER_FREE_TRANSFER;
    libusb_fill_bulk_transfer(transfer, dock, 0x02, sector, 512, callback, (void *)number, 1000);
    CHECK(libusb_submit_transfer(transfer) == 0)
}

/* Blocking calls run callbacks too, but never beside another thread's. */
static void callbacks_in_blocking_calls(void)
{
    uint8_t fence;
    pthread_t events;
    for (int number = 0; number < 30; number++) {
        start_upload(count_slowly, number);
        for (int tries = 0; tries < 5 || callbacks == 0; tries++) {
            CHECK(tries < 1000)
            CHECK(libusb_control_transfer(dock, 0xc0, 0xe4, 0xa800, 0, &fence, 1, 0) == 1)
        }
        if (number == 0)
            CHECK(pthread_create(&events, NULL, handle_events, (void *)30) == 0)
    }
    pthread_join(events, NULL);
}

static void free_both(struct libusb_transfer *transfer)
{
    CHECK(callbacks++ == 0)
    libusb_free_transfer(transfer->user_data);
    libusb_free_transfer(transfer);
}

static struct libusb_transfer *start_link_read(libusb_transfer_cb_fn callback, void *data)
{
    struct libusb_transfer *transfer = libusb_alloc_transfer(0);
    uint8_t *packet = malloc(8 + 1);
    libusb_fill_control_setup(packet, 0xc0, 0xe4, 0xb450, 0, 1);
    libusb_fill_control_transfer(transfer, dock, packet, callback, data, 1000);
    transfer->flags = LIBUSB_TRANSFER_FREE_BUFFER;
    CHECK(libusb_submit_transfer(transfer) == 0)
    return transfer;
}

/* Both transfers have ended by the time that the first one's callback frees the second. */
static void free_in_callback(void)
{
    struct libusb_transfer *first = start_link_read(free_both, NULL);
    first->user_data = start_link_read(free_both, NULL);
    usleep(200000);
    for (int turns = 0; turns < 3 || !callbacks; turns++)
        CHECK(libusb_handle_events_timeout(NULL, &(struct timeval){0, 10000}) == 0)
}

/* A program with its own main loop calls libusb only when one of libusb's files is ready. */
static void own_main_loop(void)
{
    struct pollfd files[16];
    int count = 0, has_ended = 0;
    const struct libusb_pollfd **all = libusb_get_pollfds(NULL);
    for (; all[count]; count++)
        files[count] = (struct pollfd){all[count]->fd, all[count]->events, 0};
    libusb_free_pollfds(all);
    start_link_read(note_end, &has_ended);
    while (!has_ended) {
        CHECK(poll(files, count, 20000) > 0)
        CHECK(libusb_handle_events_timeout(NULL, &(struct timeval){0, 0}) == 0)
    }
}

static void descriptors(void)
{
    struct libusb_config_descriptor *config;
    struct libusb_bos_descriptor *bos;
    struct libusb_ss_endpoint_companion_descriptor *companion;
    struct libusb_ss_usb_device_capability_descriptor *super;
    CHECK(libusb_get_config_descriptor(libusb_get_device(dock), 1, &config) == LIBUSB_ERROR_NOT_FOUND)
    CHECK(libusb_get_active_config_descriptor(libusb_get_device(dock), &config) == 0)
    CHECK(config->bNumInterfaces == 1 && config->bConfigurationValue == 1)
    const struct libusb_interface_descriptor *setting = config->interface->altsetting;
    CHECK(setting->bInterfaceClass == 0xff && setting->bNumEndpoints == 2 && !setting->extra_length)
    const struct libusb_endpoint_descriptor *out = &setting->endpoint[1];
    CHECK(out->bEndpointAddress == 0x02 && out->wMaxPacketSize == 1024 && out->extra_length == 6)
    CHECK(libusb_get_ss_endpoint_companion_descriptor(NULL, out, &companion) == 0)
    CHECK(companion->bMaxBurst == 15)
    libusb_free_ss_endpoint_companion_descriptor(companion);
    libusb_free_config_descriptor(config);
    CHECK(libusb_get_bos_descriptor(dock, &bos) == 0 && bos->bNumDeviceCaps >= 2)
    CHECK(libusb_get_ss_usb_device_capability_descriptor(NULL, bos->dev_capability[1], &super) == 0)
    CHECK(super->wSpeedSupported == 0x0e)
    libusb_free_ss_usb_device_capability_descriptor(super);
    libusb_free_bos_descriptor(bos);
}

/* Returns the status of a child that opens the dock, writes `value` and ends by `_exit`. */
static int write_in_child(uint32_t value)
{
    int status;
    if (fork() == 0) {
        libusb_device_handle *parents = dock;
        CHECK(libusb_open(libusb_get_device(parents), &dock) == 0)
        libusb_close(parents);
        int result = libusb_claim_interface(dock, 0);
        _exit(-(result ? result : stream(1, MEMORY, &value, 4)));
    }
    CHECK(wait(&status) > 0 && WIFEXITED(status))
    return -WEXITSTATUS(status);
}

static void children(void)
{
    uint32_t back;
    CHECK(write_in_child(1) == LIBUSB_ERROR_BUSY)
    for (uint32_t value = 2; value < 5; value++) {
        CHECK(libusb_release_interface(dock, 0) == 0 && write_in_child(value) == 0)
        CHECK(libusb_claim_interface(dock, 0) == 0)
        CHECK(stream(0, MEMORY, &back, 4) == 0 && back == value)
    }
}

/* It is registered before libusb is started. */
static void write_at_exit(void)
{
    if (stream(1, MEMORY, "last", 4) != 0)
        _exit(3);
}

/* More failed transfers, and for longer, than a deaf program is allowed. */
static void look_for_data(void)
{
    uint8_t packet[1024];
    for (time_t start = time(NULL), looks = 0; looks < 1100 || time(NULL) < start + 4; looks++) {
        CHECK(libusb_bulk_transfer(dock, 0x81, packet, 1024, NULL, 1) == LIBUSB_ERROR_TIMEOUT)
        usleep(500);
    }
}

static void exit_from_signal(void)
{
    static uint8_t data[1 << 20];
    signal(SIGALRM, exit);
    ualarm(20000, 0);
    for (;;)
        stream(0, MEMORY, data, sizeof data);
}

static void refusals(void)
{
    uint8_t byte = 0;
    int status;
    CHECK(libusb_alloc_streams(dock, 2, &byte, 1) == LIBUSB_ERROR_NOT_SUPPORTED)
    CHECK(libusb_interrupt_transfer(dock, 0x83, &byte, 1, NULL, 10) == LIBUSB_ERROR_NOT_SUPPORTED)
    CHECK(libusb_bulk_transfer(dock, 0x02, &byte, 0, NULL, 10) == LIBUSB_ERROR_INVALID_PARAM)
    CHECK(libusb_bulk_transfer(dock, 0x02, NULL, 4, NULL, 10) == LIBUSB_ERROR_INVALID_PARAM)
    CHECK(libusb_bulk_transfer(NULL, 0x02, &byte, 1, NULL, 10) == LIBUSB_ERROR_INVALID_PARAM)
    CHECK(libusb_bulk_transfer(dock, 0x05, &byte, 1, NULL, 10) == LIBUSB_ERROR_NOT_FOUND)
    CHECK(libusb_submit_transfer(NULL) == LIBUSB_ERROR_INVALID_PARAM)
    CHECK(strcmp(libusb_error_name(LIBUSB_ERROR_PIPE), "LIBUSB_ERROR_PIPE") == 0)
    if (fork() == 0)
        exit(libusb_clear_halt(dock, 0x02) == LIBUSB_ERROR_NO_DEVICE ? 0 : 1);
    CHECK(wait(&status) > 0 && status == 0)
}

static long capture_size(void)
{
    struct stat file;
    CHECK(stat("capture.pcap", &file) == 0)
    return file.st_size;
}

/* A held write shows in the capture although no call follows. */
static void pause_after_write(void)
{
    long before = capture_size();
    CHECK(stream(1, MEMORY, &before, 8) == 0)
    for (int tries = 0; capture_size() == before; tries++)
        CHECK(tries < 20000 && usleep(1000) == 0)
}

/* As compiled tinygrad waits: without a look at any result. */
static void wait_on_dead_card(void)
{
    uint64_t signal = 0;
    CHECK(libusb_control_transfer(dock, 0x40, 0xf3, 0, 0, NULL, 0, 1000) == 0)
    while (signal != 1)
        stream(0, MEMORY, &signal, 8);
}

/* As tinygrad with HCQ2=1, which goes on to use a download without a look at the result. */
static void use_lost_download(void)
{
    static uint8_t data[8192];
    libusb_control_transfer(dock, 0x40, 0xf2, 0x8000 | sizeof data / 512, 0x0100, NULL, 0, 1000);
    libusb_bulk_transfer(dock, 0x81, data, sizeof data, NULL, 100);
    exit(6);
}

int main(int count, char **words)
{
    if (count > 1 && strcmp(words[1], "late") == 0)
        atexit(write_at_exit);
    open_dock(getenv("VENDOR") ? strtol(getenv("VENDOR"), NULL, 16) : 0);
    for (int at = 1; at < count; at++) {
        if (strcmp(words[at], "work") == 0) {
            write_and_read(NULL);
        } else if (strcmp(words[at], "everything") == 0) {
            threads();
            asynchronous();
            callbacks_in_blocking_calls();
            refusals();
            pause_after_write();
        } else if (strcmp(words[at], "whole") == 0) {
            descriptors();
            own_main_loop();
        } else if (strcmp(words[at], "free") == 0) {
            free_in_callback();
        } else if (strcmp(words[at], "children") == 0) {
            children();
        } else if (strcmp(words[at], "deaf") == 0) {
            wait_on_dead_card();
        } else if (strcmp(words[at], "heedless") == 0) {
            use_lost_download();
        } else if (strcmp(words[at], "patient") == 0) {
            look_for_data();
        } else if (strcmp(words[at], "alarm") == 0) {
            exit_from_signal();
        } else if (strcmp(words[at], "twin") == 0) {
            return WEXITSTATUS(system(words[0]));
        }
    }
    return 0;
}
