/* The caller's files and input.
 *
 * A resumed command opens and reads everything again. So opening a file that is open gives the same
 * descriptor, and what has been read from a stream, which cannot be read twice, is kept.
 */
#include "launcher.h"

#include <fcntl.h>
#include <sys/stat.h>

#define CHUNK_BYTES (256 * 1024)

struct file {
    int descriptor;
    char *path; /* NULL for stdin. */
    enum open_mode mode;
    bool is_stream;
    /* Of a stream: the bytes from offset `start` on, and whether it has ended or failed. */
    struct buffer kept;
    int64_t start;
    bool ended;
    int error;
};

/* A read that waits for a stream. */
struct reader {
    uint32_t id;
    int descriptor;
    int64_t offset;
    struct reader *next;
};

static struct file files[MAX_FILES] = {{.descriptor = STDIN_FILENO, .is_stream = true}};
static struct file *files_end = files + 1;
static struct reader *readers;
static char chunk[CHUNK_BYTES];

static struct file *find(int descriptor)
{
    for (struct file *file = files; file < files_end; file++)
        if (file->descriptor == descriptor)
            return file;
    return NULL;
}

static bool make_folders(char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int result = mkdir(path, 0777);
        *slash = '/';
        if (result < 0 && errno != EEXIST)
            return false;
    }
    return true;
}

static int open_as(char *path, enum open_mode mode)
{
    /* Without O_NONBLOCK, opening a named pipe would hold everything up until it had a writer. */
    if (mode == FOR_READING)
        return open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int flags = O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC | (mode == FOR_APPENDING ? O_APPEND : O_TRUNC);
    int descriptor;
    while ((descriptor = open(path, flags, 0666)) < 0 && errno == EINTR && !pending_fatal_signal())
        continue;
    if (descriptor >= 0 || errno != ENOENT)
        return descriptor;
    return make_folders(path) ? open(path, flags, 0666) : -1;
}

/* NULL, with errno set, if it cannot be opened. */
static struct file *find_or_open(char *path, enum open_mode mode)
{
    for (struct file *file = files; file < files_end; file++)
        if (file->path && file->mode == mode && strcmp(file->path, path) == 0)
            return file;
    errno = EMFILE;
    int descriptor = files_end < files + MAX_FILES ? open_as(path, mode) : -1;
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) < 0)
        return NULL;
    *files_end = (struct file){
        .descriptor = descriptor,
        .path = strcpy(allocate(NULL, strlen(path) + 1), path),
        .mode = mode,
        .is_stream = mode == FOR_READING && !S_ISREG(status.st_mode),
    };
    return files_end++;
}

void open_file(uint32_t id, char *path, enum open_mode mode)
{
    struct file *file = find_or_open(path, mode);
    if (!file) {
        reply(id, -errno);
        return;
    }
    /* A job script goes along with the reply, which saves sbatch two round trips. */
    ssize_t size = mode == FOR_READING && !file->is_stream ? pread(file->descriptor, chunk, sizeof chunk, 0) : -1;
    bool is_whole = size >= 0 && pread(file->descriptor, &(char){0}, 1, size) == 0;
    struct header header = {.kind = REPLY, .id = id, .number = {file->descriptor, is_whole}};
    header.size = is_whole ? size : 0;
    send_message(header, chunk);
}

static void reply_with(uint32_t id, const char *bytes, size_t size)
{
    send_message((struct header){.kind = REPLY, .id = id, .size = size < CHUNK_BYTES ? size : CHUNK_BYTES}, bytes);
}

/* False if the answer must wait for more input. */
static bool answer_from(const struct file *stream, uint32_t id, int64_t offset)
{
    int64_t at = offset - stream->start;
    if (at < 0)
        reply(id, -ESPIPE);
    else if (at < (int64_t)stream->kept.size)
        reply_with(id, stream->kept.bytes + at, stream->kept.size - at);
    else if (stream->ended)
        reply(id, -stream->error);
    else
        return false;
    return true;
}

static void forget_before(struct file *stream, int64_t offset)
{
    if (offset <= stream->start || stream->kept.size == 0)
        return;
    size_t count = offset - stream->start;
    if (count > stream->kept.size)
        count = stream->kept.size;
    stream->start += count;
    stream->kept.size -= count;
    memmove(stream->kept.bytes, stream->kept.bytes + count, stream->kept.size);
}

void read_file(uint32_t id, int descriptor, int64_t offset, bool forget)
{
    struct file *file = find(descriptor);
    if (!file || !file->is_stream) {
        ssize_t size = pread(descriptor, chunk, sizeof chunk, offset);
        if (size < 0)
            reply(id, -errno);
        else
            reply_with(id, chunk, size);
        return;
    }
    if (forget)
        forget_before(file, offset);
    if (!answer_from(file, id, offset)) {
        struct reader *reader = allocate(NULL, sizeof *reader);
        *reader = (struct reader){id, descriptor, offset, readers};
        readers = reader;
    }
}

/* Fills in a watch for each stream that is awaited, and returns how many. */
size_t watch_inputs(struct pollfd *watches, bool *some_held_back)
{
    size_t count = 0;
    for (struct file *file = files; file < files_end; file++) {
        struct reader *reader = readers;
        while (reader && reader->descriptor != file->descriptor)
            reader = reader->next;
        /* In the background, reading would stop this process, and what is typed is meant for the shell. */
        if (reader && is_in_background(file->descriptor))
            *some_held_back = true;
        else if (reader)
            watches[count++] = (struct pollfd){.fd = file->descriptor, .events = POLLIN};
    }
    return count;
}

void take_input(int descriptor)
{
    struct file *stream = find(descriptor);
    if (is_in_background(descriptor))
        return;
    reserve(&stream->kept, CHUNK_BYTES);
    /* Another program that shares the stream may have been first to what poll saw. */
    limit_blocking(true);
    ssize_t count = read(descriptor, stream->kept.bytes + stream->kept.size, CHUNK_BYTES);
    int error = count < 0 ? errno : 0;
    limit_blocking(false);
    if (error == EINTR || error == EAGAIN)
        return;
    stream->ended = count <= 0;
    stream->error = error;
    stream->kept.size += count > 0 ? count : 0;
    for (struct reader **link = &readers, *reader; (reader = *link);) {
        if (reader->descriptor == descriptor && answer_from(stream, reader->id, reader->offset)) {
            *link = reader->next;
            free(reader);
        } else {
            link = &reader->next;
        }
    }
}

void drop_waiting_reads(void)
{
    for (struct reader *reader; (reader = readers); free(reader))
        readers = reader->next;
}

int close_file(int descriptor)
{
    struct file *file = find(descriptor);
    if (!file || file->is_stream)
        return 0;
    free(file->path);
    *file = *--files_end;
    return close(descriptor) < 0 ? -errno : 0;
}

void tell_file_status(uint32_t id, int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) < 0) {
        reply(id, -errno);
        return;
    }
    struct timespec changed = status.st_mtim;
    send_message((struct header){.kind = REPLY, .id = id, .number = {status.st_mode, changed.tv_sec, changed.tv_nsec}},
                 NULL);
}
