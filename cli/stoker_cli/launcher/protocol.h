/* What the launcher and the command server say to each other. server/protocol.py is its twin.
 *
 * A message is a header, then `size` bytes. Both ends are on one machine, so numbers are in its own
 * byte order. A request whose id is not 0 is answered by a REPLY with that id, in any order.
 */
#pragma once

#include <stdint.h>

/* The header, HELLO's first number and EXIT never change, so that a mismatch can be told to the user. */
#define PROTOCOL_VERSION 1

struct header {
    uint32_t kind;
    uint32_t id;
    int64_t number[3];
    uint64_t size;
};

/* Each is described as: numbers; payload -> the reply's numbers; its payload. */
enum kind {
    /* From the launcher. */
    HELLO = 1,       /* version; struct caller, token, then command, folder, arguments and variables as C strings */
    REPLY = 2,       /* the first number is minus errno if the request failed */
    SIGNALLED = 3,   /* signal */
    CHILD_ENDED = 4, /* code, signal */

    /* From the server. */
    EXIT = 16,          /* status; last words for stderr */
    WRITE = 17,         /* the token's size, or -1 to keep it; token, then pieces. Only one at a time. */
    OPEN = 18,          /* enum open_mode; path -> descriptor, whether the whole file follows; content */
    READ = 19,          /* descriptor, offset, forget -> ; content */
    CLOSE = 20,         /* descriptor */
    FILE_STATUS = 21,   /* descriptor -> mode, seconds and nanoseconds of the last change */
    CATCH = 22,         /* ; a byte for each signal */
    TERMINAL_SIZE = 23, /* -> rows, columns */
    SET_RAW = 24,       /* whether */
    SPAWN = 25,         /* how many arguments; folder, arguments and variables as C strings */
    SIGNAL_CHILD = 26,  /* signal */
    UNREPEATABLE = 27,  /* the command is about to do what it must not do twice */
};

enum open_mode { FOR_READING, FOR_TRUNCATING, FOR_APPENDING };

#define LIMIT_COUNT 16

struct caller {
    uint8_t request_id[16];
    int64_t umask;
    int64_t terminals; /* a bit for each standard descriptor */
    int64_t token_size;
    int64_t argument_count;
    int64_t soft_limit[LIMIT_COUNT];
};

/* Followed by `size` bytes. */
struct piece {
    int32_t descriptor;
    uint32_t size;
};
