/* Writing the command's output.
 *
 * The descriptors are shared with other programs, so they are left blocking. A signal cuts a
 * stalled write short, and the main loop then waits for room while it serves everything else.
 */
#include "launcher.h"

struct buffer resume_token;
/* The command has had an effect that running it again would repeat. */
bool has_acted;

static struct {
    uint32_t id;
    char *payload; /* NULL when there is nothing to write. */
    char *next, *end;
    struct piece piece; /* What is left of it. */
} current;

static void end_write(int result)
{
    reply(current.id, result);
    free(current.payload);
    current.payload = NULL;
}

/* Takes the payload over. The token may be set first, because a write is finished before any resume. */
void begin_write(struct message *request)
{
    int64_t token_size = request->header.number[0];
    current.id = request->header.id;
    current.payload = current.next = request->payload;
    current.end = request->payload + request->header.size;
    current.piece.size = 0;
    request->payload = NULL;
    if (token_size >= 0) {
        resume_token.size = 0;
        append(&resume_token, current.next, token_size);
        current.next += token_size;
    }
    continue_write();
}

/* The descriptor in which room is awaited, or -1. */
int writing_to(void)
{
    return current.payload ? current.piece.descriptor : -1;
}

void continue_write(void)
{
    while (current.next < current.end) {
        if (current.piece.size == 0) {
            memcpy(&current.piece, current.next, sizeof current.piece);
            current.next += sizeof current.piece;
            continue;
        }
        has_acted = true;
        ssize_t count = write(current.piece.descriptor, current.next, current.piece.size);
        if (count < 0) {
            if (errno != EINTR && errno != EAGAIN)
                end_write(-errno);
            return;
        }
        current.next += count;
        current.piece.size -= count;
        if (current.piece.size > 0)
            return;
    }
    end_write(0);
}

/* For when the server has died: the next one must find either none of this write done, or all. */
void finish_write(void)
{
    current.id = 0;
    while (writing_to() >= 0) {
        if (poll(&(struct pollfd){.fd = writing_to(), .events = POLLOUT}, 1, -1) > 0)
            continue_write();
        else if (pending_fatal_signal())
            die_of(pending_fatal_signal());
    }
}
