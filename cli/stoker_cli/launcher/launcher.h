/* The launcher is every Slurm command's executable, and knows nothing of Slurm.
 *
 * It describes its caller to the user's command server, which runs the command, and then does on
 * request whatever depends on who or where the caller is. If the server dies it has another started,
 * and describes the caller again.
 */
#pragma once

#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol.h"

#define MAX_FILES 64

struct buffer {
    char *bytes;
    size_t size, capacity;
};

struct message {
    struct header header;
    char *payload; /* A zero byte follows it. */
};

/* main.c */
extern const char *command_name;
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* wire.c: the connection to the server. */
extern int server;
void *allocate(void *old, size_t size);
void reserve(struct buffer *buffer, size_t more);
void append(struct buffer *buffer, const void *bytes, size_t size);
bool receive_message(struct message *message);
bool send_message(struct header header, const void *payload);
void reply(uint32_t id, int64_t result);

/* cluster.c: finding the server. */
void locate_cluster(void);
void connect_to_server(bool wait_for_ever);
double seconds_now(void);

/* output.c: the write in progress, and what a resumed command is told of earlier ones. */
extern struct buffer resume_token;
extern bool has_acted;
void begin_write(struct message *request);
int writing_to(void);
void continue_write(void);
void finish_write(void);

/* files.c: what the command opens and reads. */
void open_file(uint32_t id, char *path, enum open_mode mode);
void read_file(uint32_t id, int descriptor, int64_t offset, bool forget);
int close_file(int descriptor);
void tell_file_status(uint32_t id, int descriptor);
size_t watch_inputs(struct pollfd *watches, bool *some_held_back);
void take_input(int descriptor);
void drop_waiting_reads(void);

/* signals.c */
int catch_signals(const char *numbers);
void wake_on_child_exit(void);
void limit_blocking(bool on);
void restore_signals(void);
bool has_pending_signals(void);
int pending_fatal_signal(void);
void relay_signals(void);
void guard_terminal(void);
_Noreturn void die_of(int number);

/* terminal.c */
int set_raw(bool raw);
bool is_raw(void);
bool is_in_background(int descriptor);
void tell_terminal_size(uint32_t id);
void reclaim_terminal(void);

/* child.c */
int spawn_child(char *strings, size_t size, size_t argument_count);
int signal_child(int number);
bool report_child_exit(void);
