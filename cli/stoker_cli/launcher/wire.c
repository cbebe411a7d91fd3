/* Whole messages over the server's socket. */
#include "launcher.h"

#include <sys/socket.h>

int server = -1;

void *allocate(void *old, size_t size)
{
    void *memory = realloc(old, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

void reserve(struct buffer *buffer, size_t more)
{
    if (buffer->capacity - buffer->size >= more)
        return;
    buffer->capacity = 2 * buffer->size + more;
    buffer->bytes = allocate(buffer->bytes, buffer->capacity);
}

void append(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    reserve(buffer, size);
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

static bool receive_all(void *destination, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(server, (char *)destination + done, size - done, MSG_WAITALL);
        if (count > 0)
            done += count;
        else if (count == 0 || errno != EINTR)
            return false;
    }
    return true;
}

static bool has_whole_pieces(const char *payload, uint64_t size, int64_t token_size)
{
    uint64_t at = token_size < 0 ? 0 : token_size;
    for (struct piece piece; at + sizeof piece <= size; at += sizeof piece + piece.size)
        memcpy(&piece, payload + at, sizeof piece);
    return at == size;
}

static int64_t count_strings(const char *payload, uint64_t size)
{
    int64_t count = 0;
    while (size > 0)
        count += payload[--size] == '\0';
    return count;
}

/* Whether the sizes and counts in a request fit its payload. Those who obey it rely on that. */
static bool is_well_formed(const struct message *request)
{
    const struct header *header = &request->header;
    switch (header->kind) {
    case WRITE:
        return writing_to() < 0 && has_whole_pieces(request->payload, header->size, header->number[0]);
    case READ:
        return header->number[1] >= 0;
    case SPAWN:
        return header->number[0] >= 0 && header->number[0] < count_strings(request->payload, header->size);
    default:
        return true;
    }
}

static _Noreturn void reject_message(void)
{
    fail("the command server sent a damaged message; its log is in the cluster's run/users/%u", geteuid());
}

/* False once the server has gone. The payload is the caller's to free. */
bool receive_message(struct message *message)
{
    if (!receive_all(&message->header, sizeof message->header))
        return false;
    if (message->header.size >= UINT32_MAX)
        reject_message();
    message->payload = allocate(NULL, message->header.size + 1);
    message->payload[message->header.size] = '\0';
    if (!receive_all(message->payload, message->header.size)) {
        free(message->payload);
        return false;
    }
    if (!is_well_formed(message))
        reject_message();
    return true;
}

/* Most callers need not look at the result: the next receive finds a dead server too. */
bool send_message(struct header header, const void *payload)
{
    struct iovec parts[] = {{&header, sizeof header}, {(void *)payload, header.size}};
    while (parts[0].iov_len + parts[1].iov_len > 0) {
        ssize_t count = sendmsg(server, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        for (struct iovec *part = parts; count > 0; part++) {
            size_t sent = (size_t)count < part->iov_len ? (size_t)count : part->iov_len;
            *part = (struct iovec){(char *)part->iov_base + sent, part->iov_len - sent};
            count -= sent;
        }
    }
    return true;
}

void reply(uint32_t id, int64_t result)
{
    if (id != 0)
        send_message((struct header){.kind = REPLY, .id = id, .number = {result}}, NULL);
}
