// What luagrad needs of the operating system beyond ISO C; locks.h and team.h have the rest. Paths
// and other texts are UTF-8. Unless a comment says otherwise, a failure returns false or NULL, and
// leaves the system's reason as the error message.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// ---- Settings

// An environment variable. NULL if it is unset or empty, or the process has raised privileges.
const char *lg_setting(const char *name);
// Sets an environment variable, unless the user has.
void lg_default_setting(const char *name, const char *value);

// ---- Files

typedef struct lg_path {
  char text[4352];
} lg_path;

// luagrad's folders for what can be made again, and for what should last, such as the REPL's
// history. They may not exist yet. The text is empty for a user with no home.
lg_path lg_cache_folder(void);
lg_path lg_state_folder(void);

bool lg_file_exists(const char *path);
// The absolute path with no links or dots in it. The text is empty if there is no such file.
lg_path lg_real_path(const char *path);
// Makes a folder of the user's, and those that lead to it, unless they exist.
bool lg_make_folder(const char *path);
// Makes the folders that lead to the file `path`, for this user alone, as far as it can.
void lg_make_parent_folders(const char *path);
// The whole file, which free() releases. A zero byte follows it.
char *lg_read_file(const char *path, size_t *size);
// Writes a file for this user alone, and makes its folders. A reader sees all of it or none. Its
// draft is named `path`, a dot and some letters. Use a replacement for what must outlast a crash.
bool lg_write_file(const char *path, const void *data, size_t size);
// Sets a file's time to the present, if it can.
void lg_touch_file(const char *path);
// Removes a file or an empty folder.
bool lg_remove(const char *path);

typedef struct lg_file_status {
  const char *name;
  int64_t bytes;
  double time;  // of its latest change or touch
} lg_file_status;
// Visits each ordinary file that is directly in `folder`, if that can be read.
void lg_list_files(const char *folder, void (*visit)(const lg_file_status *file, void *state),
                   void *state);

// The entries of a folder, in any order, in a block that free() releases. Each is "d" for a folder
// or "f" for a file, its name, and a zero byte. Links count as what they lead to, and as files if
// that is missing. Pipes and devices are left out.
char *lg_list_folder(const char *path, size_t *size);
// The engine's own free(). The host's may belong to another C library.
void lg_free(void *block);

// A new folder for this user alone.
bool lg_make_temporary_folder(lg_path *path);
// Removes a folder and what it holds, as far as it can.
void lg_remove_folder(const char *path);

// Locks a file, which is made if need be, until lg_unlock_file or the process's end, however that
// comes. NULL with `*is_taken` set if another holder has it.
typedef struct lg_file_lock lg_file_lock;
lg_file_lock *lg_lock_file(const char *path, bool *is_taken);
void lg_unlock_file(lg_file_lock *lock);

// A file that is written beside its target, and takes its place only once it is whole and on disk.
typedef struct lg_replacement lg_replacement;

lg_replacement *lg_replacement_open(const char *path);
bool lg_replacement_write(lg_replacement *file, const void *data, size_t bytes);
// Takes what fseek does, and gives the new position, or -1.
int64_t lg_replacement_seek(lg_replacement *file, int64_t offset, int whence);
bool lg_replacement_commit(lg_replacement *file);
// Removes what was written, unless it was committed.
void lg_replacement_close(lg_replacement *file);

// ---- Shared libraries

// The usual file name of a library, such as "z" in version "1". `version` may be NULL.
lg_path lg_library_file(const char *name, const char *version);
// What to give lg_open_library for it, for each `choice` from 0 until the text is empty.
lg_path lg_library_choice(const char *name, const char *version, int choice);
// The same for one of NVIDIA's, which may be in the toolkit whose folder is `home`.
lg_path lg_cuda_library_choice(const char *name, const char *version, const char *home, int choice);
// The environment variable that lists further folders of libraries.
const char *lg_library_path_variable(void);
// Where one of luagrad's optional libraries is if it was built: beside the engine.
lg_path lg_path_of_part(const char *name);
// A bare file name is searched for. Later libraries see the symbols of one that `is_global`.
void *lg_open_library(const char *file, bool is_global);
// From the bytes of its file, so that the bytes that were checked are the bytes that run.
void *lg_open_library_bytes(const void *data, size_t size);
// OpenBLAS, or Accelerate on macOS. The message of a failure says how to get it.
void *lg_open_lapack(void);
// By its plain name, such as "sgetrf".
void *lg_find_lapack_routine(void *library, const char *name);
void *lg_find_symbol(void *library, const char *name);
// The file of the loaded library that a function is in.
lg_path lg_library_holding(const void *function);
void lg_close_library(void *library);
// The C compiler's usual name. systems.h has its options.
const char *lg_usual_compiler(void);

// ---- Processes

// Runs the program words[0], which is searched for, with no shell and no input. `words` ends with
// NULL. `output` gets the start of all that it printed, and `status` is 0 if it succeeded. False
// only if it could not be started.
bool lg_run_program(const char *const *words, char *output, size_t room, int *status);
int64_t lg_process_id(void);
// `hook` runs in each child that is forked from this process, where the system can fork.
void lg_on_fork(void (*hook)(void));
// The same, with hooks that run in the parent before and after.
void lg_around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
// As atexit, with the exit status, or 0 where the system does not tell it. Windows ends the other
// threads before a library hears of the exit, so there the hook is never run.
void lg_on_exit(void (*hook)(int status));

// A child is one of luagrad's own programs, which lie beside the engine. It gets no interrupts, and
// prints nowhere. It should end when its channel fails, as that does at the end of its parent.
typedef struct lg_channel lg_channel;
lg_channel *lg_start_child(const char *name);
// Also releases the channel. After a fork, it does only that.
void lg_end_child(lg_channel *channel);
// The child's own first call.
lg_channel *lg_join_parent(void);
// Both move all the bytes. They fail if the other process has ended, and may leave no message.
bool lg_send(lg_channel *channel, const void *data, size_t size);
bool lg_receive(lg_channel *channel, void *data, size_t size);

// Holds back Ctrl-C and requests to end, so that work can be saved first. A second Ctrl-C goes
// through. False, with no message, if they are held already.
bool lg_hold_interrupts(void);
bool lg_has_interrupt(void);
// Ends the hold. Whatever was held back then takes its usual course.
void lg_release_interrupts(void);

// ---- The machine

// The processor's architecture, such as "x86_64", and on systems other than Linux
// their name too.
void lg_architecture(char *name, size_t room);
void lg_host_name(char *name, size_t room);
// For each of the first `count` cores, whether this thread may run there. All, if that is unknown.
void lg_usable_cores(bool *is_usable, int count);

// A block that starts at a cache line, or NULL with no message.
void *lg_allocate_aligned(size_t bytes);
void lg_free_aligned(void *block);
// Whether so many more bytes could be mapped now. It leaves no message.
bool lg_has_room(size_t bytes);
// Bits that differ at each call and in each process.
uint64_t lg_entropy(void);

// ---- Threads and time

// Starts a thread that nobody waits for, and that gets none of the host's signals.
bool lg_start_thread(void (*run)(void *argument), void *argument);
// How many more threads, up to `wanted`, could run at once, each with a stack (0 for the usual
// size) and some further memory. It starts and ends them to find out.
int lg_count_startable_threads(int wanted, size_t stack_bytes, size_t further_bytes);
// Differs between any two threads that are alive.
uintptr_t lg_thread_id(void);
void lg_yield_thread(void);

// Seconds since some fixed moment, on a clock that never goes back.
double lg_now(void);
void lg_sleep(double seconds);
// Calls `ring` on another thread after `seconds`, unless cancelled. NULL if there can be no alarm.
typedef struct lg_alarm lg_alarm;
lg_alarm *lg_set_alarm(double seconds, void (*ring)(void));
// Also releases it. Takes NULL.
void lg_cancel_alarm(lg_alarm *alarm);

// ---- The terminal

// `stream` is a FILE *, or on Windows a HANDLE. A terminal takes UTF-8 and ANSI sequences.
bool lg_is_terminal(void *stream);
// The width of the terminal on standard output, or 0.
int lg_terminal_columns(void);

// ---- Text in other encodings, by iconv's names, as UTF-8

typedef struct lg_transcoder lg_transcoder;

lg_transcoder *lg_open_transcoder(const char *encoding);
// Converts the `*left` bytes at `from`, until one is invalid or `to` is full. Lowers `*left` by
// what it read, and gives the count that it wrote.
size_t lg_transcode(lg_transcoder *transcoder, const char *from, size_t *left, char *to,
                    size_t room);
void lg_close_transcoder(lg_transcoder *transcoder);

// ---- Numbers as text, with a decimal point whatever the host's locale

// As strtod. If it cannot read, `*end` is `text`.
double lg_parse_double(const char *text, char **end);
// As snprintf with "%.*g".
void lg_format_double(char *text, size_t room, int digits, double value);
