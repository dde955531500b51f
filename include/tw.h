/* libtw: PyTorch models, checkpoints, tensors and matrix products behind a plain C ABI.
 *
 * This header is the whole interface, and its reference. These rules hold throughout.
 *
 * Errors. A function that can fail returns a tw_status and takes a tw_error as its last argument,
 * which may be NULL. On failure the function describes the cause in that tw_error, and leaves its
 * `out` arguments untouched. No function aborts, prints, throws or installs a signal handler.
 *
 * Ownership. Arguments are borrowed for the length of the call unless the declaration says
 * otherwise. A handle stored in `*out` is the caller's to release.
 *
 * Options. Every options struct starts with its own size, and zero is the default for every other
 * field, so `{.size = sizeof(tw_gemm_options)}` and a NULL pointer both mean "all defaults". Later
 * releases only append fields. An older libtw refuses a nonzero field that it doesn't know.
 *
 * Enumerations. Later releases may add values, and never renumber them. */
#ifndef TW_H
#define TW_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define TW_API __attribute__((visibility("default")))
#else
#define TW_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions ------------------------------------------------------------------------------- */

/* The ABI version goes up with each release that adds to this header. No release removes anything,
 * so a program works with any library for which tw_abi_version() >= TW_ABI_VERSION. */
#define TW_ABI_VERSION 4

/* The TW_ABI_VERSION that the library was built with. Thread-safe. */
TW_API uint32_t tw_abi_version(void);

/* The release that this header belongs to. The build takes its version from this line. */
#define TW_VERSION_STRING "0.2.0"

/* The TW_VERSION_STRING that the library was built with. The string is static. Thread-safe. */
TW_API const char *tw_version(void);

/* ---- Errors and strings --------------------------------------------------------------------- */

typedef int32_t tw_status;
enum {
  TW_OK = 0,
  TW_ERR_ARGUMENT = 1,    /* a NULL pointer, an unknown option, a read-only output, ... */
  TW_ERR_DTYPE = 2,       /* dtypes that don't go together, or don't suit the operation */
  TW_ERR_SHAPE = 3,       /* shapes that don't go together */
  TW_ERR_INDEX = 4,       /* an index or a dimension out of range */
  TW_ERR_NOT_FOUND = 5,   /* no tensor or parameter has that name */
  TW_ERR_IO = 6,          /* the operating system refused; see tw_error.os_error */
  TW_ERR_FORMAT = 7,      /* the file is truncated, damaged or not a checkpoint */
  TW_ERR_UNSUPPORTED = 8, /* valid input that this release or this machine can't handle */
  TW_ERR_LIMIT = 9,       /* past a limit in tw_open_options or tw_model_options */
  TW_ERR_MEMORY = 10,     /* out of memory */
  TW_ERR_CALLBACK = 11,   /* for callbacks to return when they fail for a reason of their own */
  TW_ERR_INTERNAL = 12,   /* a fault in libtw */
  TW_ERR_DEVICE = 13,     /* a GPU or its driver failed, or a kernel failed its check there */
  TW_ERR_CANCELLED = 14   /* the caller cancelled a model's run */
};

/* The cause of a failure. The caller owns this struct, and needn't initialise it. Give each thread
 * its own. */
typedef struct tw_error {
  tw_status status;
  int32_t os_error;   /* errno for TW_ERR_IO, else 0 */
  char message[1024]; /* one line of UTF-8, free of control codes, ending in NUL */
} tw_error;

/* Borrowed UTF-8 text. It has a size because a name in a file may hold any character, NUL too. Text
 * from libtw is also followed by a NUL; text given to libtw needn't be. A name from a file is not
 * escaped, so escape names before they reach a terminal. */
typedef struct tw_str {
  const char *data;
  size_t size;
} tw_str;

/* A tw_str that borrows the C string `text`. Thread-safe. */
TW_API tw_str tw_cstr(const char *text);

/* Lends the caller's memory to libtw. `release(context)` is called exactly once, from any thread,
 * when libtw is done with the memory. If the call that takes the owner fails, `release` is called
 * before that call returns. `release` may be NULL for memory that outlives every use. */
typedef struct tw_owner {
  void (*release)(void *context);
  void *context;
} tw_owner;

/* A callback returns TW_OK to go on. Any other status ends the libtw function that called the
 * callback. That function returns the same status, with any message that the callback wrote to
 * `err`. A callback's `err` is never NULL. */

/* A callback that is told, on the caller's thread, how many bytes have been read or written.
 * `total` is 0 if it is not known. */
typedef tw_status (*tw_progress_fn)(void *context, uint64_t done, uint64_t total, tw_error *err);

/* ---- Dtypes, devices and views -------------------------------------------------------------- */

typedef int32_t tw_dtype;
enum {
  TW_DTYPE_UNKNOWN = 0, /* only describes a tensor in a checkpoint that can't be read */
  TW_BOOL = 1,
  TW_INT8 = 2,
  TW_INT16 = 3,
  TW_INT32 = 4,
  TW_INT64 = 5,
  TW_UINT8 = 6,
  TW_UINT16 = 7,
  TW_UINT32 = 8,
  TW_UINT64 = 9,
  TW_FLOAT16 = 10,
  TW_BFLOAT16 = 11,
  TW_FLOAT32 = 12,
  TW_FLOAT64 = 13,
  TW_COMPLEX32 = 14,
  TW_COMPLEX64 = 15,
  TW_COMPLEX128 = 16,
  TW_FLOAT8_E4M3FN = 17,
  TW_FLOAT8_E4M3FNUZ = 18,
  TW_FLOAT8_E5M2 = 19,
  TW_FLOAT8_E5M2FNUZ = 20,
  TW_FLOAT8_E8M0FNU = 21,
  /* Packed dtypes. As in torch, their elements can be viewed and copied but not converted. */
  TW_FLOAT4_E2M1FN_X2 = 22,
  TW_BITS1X8 = 23,
  TW_BITS2X4 = 24,
  TW_BITS4X2 = 25,
  TW_BITS8 = 26,
  TW_BITS16 = 27
};

/* torch's name for `dtype`, such as "bfloat16", or NULL if there is no such dtype. The string is
 * static. Thread-safe. */
TW_API const char *tw_dtype_name(tw_dtype dtype);

/* The bytes in one element, or 0 if that is unknown. Thread-safe. */
TW_API size_t tw_dtype_size(tw_dtype dtype);

/* A tensor on any device can be described, viewed, exchanged and multiplied, and can be copied by
 * tw_copy(), tw_tensor_copy_to() and tw_tensor_read(), and saved. Every other function that needs a
 * tensor's elements takes only CPU tensors, and returns TW_ERR_UNSUPPORTED for a GPU tensor. */
enum { TW_DEVICE_CPU = 0, TW_DEVICE_CUDA = 1 };

typedef struct tw_device {
  int32_t type; /* a TW_DEVICE_* value */
  int32_t index;
} tw_device;

/* A CUstream or a cudaStream_t of the device's primary context, cast to an integer. 0 is the legacy
 * default stream. Work on the CPU ignores the stream. */
typedef uintptr_t tw_stream;

enum { TW_VIEW_READ_ONLY = 1 };

#define TW_MAX_DIMS 64

/* A view describes where a tensor's elements are in memory, and owns nothing. Fields left at zero
 * mean writable memory on the CPU in C order:
 *
 *     tw_view x = {.data = values, .dtype = TW_FLOAT32, .ndim = 2, .shape = (int64_t[]){3, 4}}; */
typedef struct tw_view {
  void *data;             /* the element at index (0, ..., 0) */
  const int64_t *shape;   /* `ndim` sizes */
  const int64_t *strides; /* `ndim` steps in elements, of any sign; NULL for C order */
  int32_t ndim;           /* 0 to TW_MAX_DIMS */
  tw_dtype dtype;
  tw_device device;
  uint64_t flags; /* TW_VIEW_* bits */
} tw_view;

/* ---- Tensors -------------------------------------------------------------------------------- */

/* A view together with a counted reference to its storage. The handle never changes, so threads may
 * share it freely; the threads must synchronize their own writes to the elements. */
typedef struct tw_tensor tw_tensor;

/* Allocates a CPU tensor in C order, with elements uninitialised. Release this tensor, like every
 * tensor that a function below makes, with tw_tensor_release(). Thread-safe. */
TW_API tw_status tw_tensor_empty(tw_dtype dtype, int32_t ndim, const int64_t *shape,
                                 tw_tensor **out, tw_error *err);

/* Makes a tensor over the caller's memory. The shape and strides are copied; the elements are not.
 * With a NULL `owner`, the elements must outlive the tensor and all views of the tensor. On a GPU
 * the owner is released only after the queued work; see "The lifetime of GPU memory".
 * Thread-safe. */
TW_API tw_status tw_tensor_wrap(const tw_view *view, const tw_owner *owner, tw_tensor **out,
                                tw_error *err);

/* Adds a reference, which needs a tw_tensor_release() of its own, and returns `tensor`.
 * Thread-safe. */
TW_API tw_tensor *tw_tensor_retain(tw_tensor *tensor);

/* Drops a reference. NULL is ignored. Thread-safe. */
TW_API void tw_tensor_release(tw_tensor *tensor);

/* The tensor's dtype, shape, strides, device and flags, with `data` NULL. The call reads nothing
 * from a file and can't fail. The `shape` and `strides` arrays belong to `tensor`. Thread-safe. */
TW_API tw_view tw_tensor_describe(const tw_tensor *tensor);

/* As tw_tensor_describe(), but also sets `data`, which stays valid for as long as `tensor` does.
 *
 * For a tensor from a checkpoint, the first call reads its storage into memory and compares it with
 * the file's checksum. The memory is freed with the storage's last tensor. Reading can fail:
 * TW_ERR_FORMAT for damage, TW_ERR_UNSUPPORTED for a kind of tensor that libtw doesn't decode, and
 * TW_ERR_IO with ESTALE if the file has been rewritten or cut since it was opened.
 *
 * With a NULL `out`, the call only checks that the tensor can be read and that its checksum is
 * right. Use that before allocating memory for a copy. Thread-safe. */
TW_API tw_status tw_tensor_data(const tw_tensor *tensor, tw_view *out, tw_error *err);

/* Copies the elements into the caller's memory, converting them to `destination`'s dtype. The
 * shapes must be equal. The tensor and `destination` may overlap. Elements that are still in a file
 * are copied straight from the file. If reading the file fails, some of `destination` may have been
 * written.
 *
 * Conversion gives torch's bits, with three exceptions. A NaN stays a NaN, but its sign and payload
 * may differ. float64 is rounded to a narrow float once, not twice. A value outside an integer
 * dtype's range becomes the nearest value inside the range, and NaN becomes 0. Dropping an
 * imaginary part, or converting a packed dtype, is TW_ERR_DTYPE.
 *
 * A tensor on a GPU is downloaded after the work that is queued on the stream that libtw allocated
 * it on, or on the default stream if its memory is the caller's. Work on another stream must be
 * ordered before that stream first, with tw_cuda_order(). Thread-safe. */
TW_API tw_status tw_tensor_read(const tw_tensor *tensor, const tw_view *destination, tw_error *err);

/* Makes a copy in C order and in memory of its own, converted as by tw_tensor_read(). The elements
 * are copied even if `dtype` is the tensor's own. Thread-safe. */
TW_API tw_status tw_tensor_convert(const tw_tensor *tensor, tw_dtype dtype, tw_tensor **out,
                                   tw_error *err);

/* As tw_tensor_empty(), on any device. On a GPU the memory is allocated in the order of `stream`,
 * and is freed as "The lifetime of GPU memory" describes. `stream` must outlive the tensor, and
 * must not be capturing a graph at the allocation or at the last release. Order work on any other
 * stream after the allocation, for example with tw_cuda_order(). Thread-safe. */
TW_API tw_status tw_tensor_empty_on(tw_device device, tw_dtype dtype, int32_t ndim,
                                    const int64_t *shape, tw_stream stream, tw_tensor **out,
                                    tw_error *err);

/* Copies and converts as tw_tensor_read() does, in the order of `stream`. Each view is on the CPU
 * or on a GPU, and two views on GPUs are on the same GPU. A copy to or from the CPU returns when it
 * is done. A copy within a GPU returns as soon as it is queued.
 *
 * A GPU converts only between float64, float32, float16 and bfloat16, and copies strided views only
 * of those dtypes, int8 and int32. A download, or an upload into C order, is converted on the CPU
 * and so has neither limit. Thread-safe. */
TW_API tw_status tw_copy(const tw_view *source, const tw_view *destination, tw_stream stream,
                         tw_error *err);

/* Uploads or downloads a tensor: tw_tensor_empty_on(), and then tw_copy(). Thread-safe. */
TW_API tw_status tw_tensor_copy_to(const tw_tensor *tensor, tw_device device, tw_dtype dtype,
                                   tw_stream stream, tw_tensor **out, tw_error *err);

/* The next five functions each make a new tensor over the same storage. The new tensor may outlast
 * `tensor`. These functions neither copy nor read elements. A negative dimension or index counts
 * from the end. */

/* Python's `start:stop:step` along `dim`. Bounds are clamped, so INT64_MIN and INT64_MAX serve as
 * open ends. Thread-safe. */
TW_API tw_status tw_tensor_slice(const tw_tensor *tensor, int32_t dim, int64_t start, int64_t stop,
                                 int64_t step, tw_tensor **out, tw_error *err);

/* The part at `index` along `dim`. The result lacks that dimension. Thread-safe. */
TW_API tw_status tw_tensor_index(const tw_tensor *tensor, int32_t dim, int64_t index,
                                 tw_tensor **out, tw_error *err);

/* Dimension i of the result is dimension `dims[i]` of `tensor`. Thread-safe. */
TW_API tw_status tw_tensor_permute(const tw_tensor *tensor, int32_t ndim, const int64_t *dims,
                                   tw_tensor **out, tw_error *err);

/* The same elements in another shape, of which one size may be -1. If no strides can express the
 * new shape, the status is TW_ERR_SHAPE; make a copy first. Thread-safe. */
TW_API tw_status tw_tensor_reshape(const tw_tensor *tensor, int32_t ndim, const int64_t *shape,
                                   tw_tensor **out, tw_error *err);

/* Repeats dimensions of size 1, and adds leading ones. A size of -1 keeps the size that the
 * dimension has. Thread-safe. */
TW_API tw_status tw_tensor_expand(const tw_tensor *tensor, int32_t ndim, const int64_t *shape,
                                  tw_tensor **out, tw_error *err);

/* ---- DLPack --------------------------------------------------------------------------------- */

struct DLManagedTensorVersioned; /* DLPack 1.x; include dlpack.h to look inside */
struct DLManagedTensor;          /* before DLPack 1.0 */

/* Shares the tensor's memory. The consumer owns `*out`, and calls its deleter. On a GPU, the
 * consumer may call the deleter while its work is still queued, on any stream. Thread-safe. */
TW_API tw_status tw_tensor_to_dlpack(const tw_tensor *tensor, struct DLManagedTensorVersioned **out,
                                     tw_error *err);

/* Makes a tensor that owns `managed`. libtw calls the deleter of `managed` exactly once, even if
 * this call fails. CUDA's managed memory makes a tensor on its GPU. On a GPU the deleter is called
 * only after the queued work; see "The lifetime of GPU memory". Thread-safe. */
TW_API tw_status tw_tensor_from_dlpack(struct DLManagedTensorVersioned *managed, tw_tensor **out,
                                       tw_error *err);

/* As tw_tensor_to_dlpack(). The old struct has no read-only flag, so a read-only tensor is refused.
 * Thread-safe. */
TW_API tw_status tw_tensor_to_dlpack_unversioned(const tw_tensor *tensor,
                                                 struct DLManagedTensor **out, tw_error *err);

/* As tw_tensor_from_dlpack(). Thread-safe. */
TW_API tw_status tw_tensor_from_dlpack_unversioned(struct DLManagedTensor *managed, tw_tensor **out,
                                                   tw_error *err);

/* ---- Checkpoints ---------------------------------------------------------------------------- */

/* The named tensors and the scalars of one file. Any number of threads may use a checkpoint at
 * once, until tw_checkpoint_close(). */
typedef struct tw_checkpoint tw_checkpoint;

/* By default, a storage is read from the file when it is first used. The file may be unlinked, or
 * replaced by a rename, while it is open. If the file is rewritten in place or truncated, reading
 * is an error. */
enum {
  /* Read the whole file into memory at open, so that later changes to the file have no effect. */
  TW_OPEN_NO_MMAP = 1,
  /* Open a zip, legacy or safetensors file whose save was cut short. The tensors that are lost keep
   * their names, and fail when read. */
  TW_OPEN_SALVAGE = 2,
  /* Map the file, and use elements where they lie, without comparing them with its checksums. If
   * the file is then rewritten in place or cut, the process gets the new bytes or SIGBUS. */
  TW_OPEN_MMAP = 4,
  /* Open a file even if it has weights and none of them can be listed as a tensor, so that its
   * other values can be read. Without this flag, such a file is TW_ERR_UNSUPPORTED. */
  TW_OPEN_ALLOW_EMPTY = 8,
  /* List the stored parts of each quantized weight, such as its codes and its scales, instead of
   * the weight. The provider and models then take the parts as ordinary tensors. */
  TW_OPEN_RAW = 16
};

typedef struct tw_open_options {
  size_t size;
  uint64_t flags;   /* TW_OPEN_* bits */
  const char *name; /* what messages call the file; by default its path, or "<memory>" */

  /* The limits, each with its default. A file that exceeds a limit is TW_ERR_LIMIT, and the message
   * names that limit. */
  uint64_t max_depth;          /* 4,096 levels of nesting, within one object */
  uint64_t max_name_bytes;     /* 64 KiB in one name */
  uint64_t max_paths;          /* 2^26 paths to values, plus one for each stored reference */
  uint64_t max_pickle_bytes;   /* 4 GiB of pickle, NumPy arrays included */
  uint64_t max_index_bytes;    /* for values and names: 1 GiB, plus 64 times the files' size */
  uint64_t max_expanded_bytes; /* 2 GiB that making tensors dense may add to one load */
  /* Decompressed data may be 100 times the files' size, beyond an allowance of 2 GiB for tensors
   * and 512 MiB for anything else. */
  uint64_t max_inflation;

  /* While libtw waits for a pipe or reads one, it calls `progress` at least ten times a second, so
   * the callback can end the wait. */
  tw_progress_fn progress;
  void *context;
} tw_open_options;

/* Opens a checkpoint: a file of any format in docs/formats.md, a sharded model's index, or a
 * folder. The format is recognized by the file's content, not by its extension. Nothing that the
 * file names is imported or called. This call checks every tensor against the bounds of its
 * storage, and reads no elements but those that describe how a weight is quantized.
 *
 * A weight in one of the schemes of docs/quantization.md is one float32 tensor with its true shape,
 * and is decoded when it is read. Its scheme may come from a config file in the same folder.
 *
 * Tensors are writable, but writes never reach the file. Tensors that share a storage see each
 * other's writes. A write lasts only while some tensor of that storage is held. Close the result
 * with tw_checkpoint_close(). Thread-safe. */
TW_API tw_status tw_checkpoint_open(const char *path, const tw_open_options *options,
                                    tw_checkpoint **out, tw_error *err);

/* As tw_checkpoint_open(), from `size` bytes at `data`. With a NULL `owner` the bytes are copied.
 * With an `owner` they are used in place and must not change, and the tensors are read-only.
 * Thread-safe. */
TW_API tw_status tw_checkpoint_open_memory(const void *data, size_t size, const tw_owner *owner,
                                           const tw_open_options *options, tw_checkpoint **out,
                                           tw_error *err);

/* Frees the checkpoint and its strings. Tensors that were taken from the checkpoint stay valid.
 * NULL is ignored. No other thread may be using the checkpoint. */
TW_API void tw_checkpoint_close(tw_checkpoint *checkpoint);

/* The format, such as "torch-zip" or "safetensors". The string is static. Thread-safe. */
TW_API const char *tw_checkpoint_format(const tw_checkpoint *checkpoint);

/* The number of tensors. Thread-safe. */
TW_API size_t tw_checkpoint_count(const tw_checkpoint *checkpoint);

/* The name of tensor `index`, in file order; `data` is NULL past the end. The text belongs to
 * `checkpoint`. Thread-safe. */
TW_API tw_str tw_checkpoint_name(const tw_checkpoint *checkpoint, size_t index);

/* Stores the tensor with the number `index`. Release it with tw_tensor_release(). The tensor may
 * outlast `checkpoint`. Thread-safe. */
TW_API tw_status tw_checkpoint_tensor(const tw_checkpoint *checkpoint, size_t index,
                                      tw_tensor **out, tw_error *err);

/* As tw_checkpoint_tensor(), for the tensor called `name`. If there is none, the status is
 * TW_ERR_NOT_FOUND. Thread-safe. */
TW_API tw_status tw_checkpoint_find(const tw_checkpoint *checkpoint, tw_str name, tw_tensor **out,
                                    tw_error *err);

/* Why tensor `index` can't be read, or NULL if opening showed no reason. The text belongs to
 * `checkpoint`. Thread-safe. */
TW_API const char *tw_checkpoint_problem(const tw_checkpoint *checkpoint, size_t index);

/* The form in which tensor `index` was saved, as TW_TREE_PARTS lists them, or NULL for a dense
 * tensor. The string is static. Thread-safe. */
TW_API const char *tw_checkpoint_form(const tw_checkpoint *checkpoint, size_t index);

/* The scheme in which weight `index` is quantized, such as "GPTQ" or "Q4_K", or NULL for any other
 * tensor. If there is a scheme, `out_bytes` receives the size of the weight's codes, scales and
 * other parts in the file, and `out_bits` that size in bits for each weight. Either may be NULL.
 * The text belongs to `checkpoint`. Thread-safe. */
TW_API const char *tw_checkpoint_scheme(const tw_checkpoint *checkpoint, size_t index,
                                        uint64_t *out_bytes, double *out_bits);

/* Stores the index of the first tensor that views exactly the same stored elements as tensor
 * `index`, in any shape. The result is `index` itself unless that tensor is tied to an earlier one.
 * Thread-safe. */
TW_API tw_status tw_checkpoint_tied_to(const tw_checkpoint *checkpoint, size_t index, size_t *out,
                                       tw_error *err);

/* The name of global `index`, such as "argparse.Namespace", with `data` NULL past the last. The
 * globals are the classes and functions that the file's pickles name. If `allowed` is not NULL, it
 * receives whether torch.load(weights_only=True) accepts that global. The text belongs to
 * `checkpoint`. Thread-safe. */
TW_API tw_str tw_checkpoint_global(const tw_checkpoint *checkpoint, size_t index, int32_t *allowed);

/* Checks every checksum in the file, and stores how many there are. Some formats have none.
 * Thread-safe. */
TW_API tw_status tw_checkpoint_verify(const tw_checkpoint *checkpoint, size_t *out_count,
                                      tw_error *err);

/* The kinds of value, and the fields that hold each. Metadata has only the first six. */
enum {
  TW_VALUE_NONE = 0,
  TW_VALUE_BOOL = 1,        /* `integer` */
  TW_VALUE_INT = 2,         /* `integer` */
  TW_VALUE_BIG_INT = 3,     /* beyond int64_t: `text`, in decimal */
  TW_VALUE_FLOAT = 4,       /* `real` */
  TW_VALUE_STRING = 5,      /* `text` */
  TW_VALUE_BYTES = 6,       /* `text`, which needn't be UTF-8 */
  TW_VALUE_BYTE_ARRAY = 7,  /* `text`, which needn't be UTF-8 */
  TW_VALUE_TUPLE = 8,       /* `items` */
  TW_VALUE_LIST = 9,        /* `items` */
  TW_VALUE_DICT = 10,       /* `items`, in which keys and values alternate */
  TW_VALUE_SET = 11,        /* `items` */
  TW_VALUE_FROZEN_SET = 12, /* `items` */
  TW_VALUE_TENSOR = 13,     /* `tensor`, with TW_TENSOR_* bits in `integer` */
  TW_VALUE_GLOBAL = 14, /* a class or a function, never looked up: `text`, such as "torch.Size" */
  TW_VALUE_OBJECT = 15  /* a call, never made: `items`, in the order of TW_OBJECT_* */
};

/* One item of metadata, such as "epoch" or "args.lr". */
typedef struct tw_scalar {
  tw_str name;
  int32_t kind; /* a TW_VALUE_* value */
  int64_t integer;
  double real;
  tw_str text;
} tw_scalar;

/* Stores an array of the file's scalars, in file order, and its length. The array belongs to
 * `checkpoint`. The first call gathers the scalars, and can fail with TW_ERR_LIMIT. Thread-safe. */
TW_API tw_status tw_checkpoint_metadata(const tw_checkpoint *checkpoint, const tw_scalar **out,
                                        size_t *out_count, tw_error *err);

/* Warning `index`, or NULL past the last. A warning is one line, free of control codes, about
 * something in the file that can't be read or was left out. The text belongs to `checkpoint`.
 * Thread-safe. */
TW_API const char *tw_checkpoint_warning(const tw_checkpoint *checkpoint, size_t index);

/* Every storage and array in a file either belongs to a named tensor, or is reported by a warning
 * of the kind TW_WARNING_LOSS or TW_WARNING_UNNAMED. Sample inputs and gradients are exempt. */
enum {
  TW_WARNING_REMARK = 0,     /* no numeric values are left out */
  TW_WARNING_UNREADABLE = 1, /* the same text as a tw_checkpoint_problem() */
  TW_WARNING_LOSS = 2,       /* numeric values in the file are left out */
  TW_WARNING_UNNAMED = 3,    /* a tensor has no name, and only tw_checkpoint_tree() gives it */
  /* The stored parts of quantized weights are listed, since their scheme is unknown or its config
   * is missing. The provider, a model and a conversion to another dtype refuse such parts. */
  TW_WARNING_UNDECODED = 4
};

/* The TW_WARNING_* kind of warning `index`. Thread-safe. */
TW_API int32_t tw_checkpoint_warning_kind(const tw_checkpoint *checkpoint, size_t index);

/* Returns TW_ERR_UNSUPPORTED, with the cause, if the file holds numeric values that belong to no
 * named tensor. The call reads nothing. Thread-safe. */
TW_API tw_status tw_checkpoint_check_whole(const tw_checkpoint *checkpoint, tw_error *err);

/* ---- Nested values -------------------------------------------------------------------------- */

/* What a tensor was when it was saved. */
enum {
  TW_TENSOR_REQUIRES_GRAD = 1,
  TW_TENSOR_PARAMETER = 2,
  TW_TENSOR_NUMPY = 4,
  TW_TENSOR_ATTRIBUTES = 8 /* it had Python attributes, which TW_TREE_ATTRIBUTES gives */
};

/* The items of an object, each None if the pickle gave it none. */
enum {
  TW_OBJECT_CALLABLE = 0, /* usually a global */
  TW_OBJECT_ARGS = 1,     /* a tuple */
  TW_OBJECT_KWARGS = 2,   /* a dict */
  TW_OBJECT_STATE = 3,
  TW_OBJECT_APPENDED = 4, /* a list: the content of a deque, say */
  TW_OBJECT_ASSIGNED = 5, /* a dict: the content of an OrderedDict, say */
  TW_OBJECT_COUNT = 6
};

/* One value of a checkpoint, as Python would see it. Values that are one object in Python have one
 * address here, so values may form cycles. A tw_value owns nothing, and its unused fields are
 * zero. */
typedef struct tw_value {
  int32_t kind; /* a TW_VALUE_* value */
  int64_t integer;
  double real;
  tw_str text;
  tw_tensor *tensor;
  const struct tw_value *const *items;
  size_t count; /* of `items` */
} tw_value;

/* A callback that is told of a tensor that can't be read, and why. Both texts are borrowed. */
typedef tw_status (*tw_skip_fn)(void *context, tw_str name, const char *reason, tw_error *err);

enum {
  /* Leave tensors in the file, to be read when they are used, as tw_checkpoint_tensor() does. */
  TW_TREE_LAZY = 1,
  /* Give sparse, quantized and meta tensors as they were saved. Such a value has no `tensor`. Its
   * `text` names its form, and its `items` are
   *   "sparse_coo": shape, indices, values, and whether they are coalesced or None;
   *   "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc": shape, compressed indices, plain
   *       indices, values;
   *   "quantized": shape, dtype's name, raw storage, offset, strides, torch's quantizer tuple;
   *   "meta": shape, dtype's name, strides.
   * tw_save_value() writes such values to a .pt as they were. */
  TW_TREE_PARTS = 2,
  /* For each tensor with the bit TW_TENSOR_ATTRIBUTES, append the dict of its attributes to its
   * `items`. tw_save_value() doesn't take such a value. */
  TW_TREE_ATTRIBUTES = 4,
  /* Give a nested tensor, or a subclass that computes its values from inner tensors, as an object
   * whose state is the dict of the inner tensors. The object's arguments are the dtype's name and
   * the shape, if the file has them. Without this flag, such a tensor is unreadable. */
  TW_TREE_WRAPPERS = 8,
  /* Keep the tensors with the bit TW_TENSOR_NUMPY on the CPU, whatever the device is. */
  TW_TREE_NUMPY_ON_CPU = 16
};

typedef struct tw_tree_options {
  size_t size;
  uint64_t flags; /* TW_TREE_* bits */
  /* Without `skip`, a tensor that can't be read is an error. With `skip`, the tensor is left out of
   * a dict, and becomes None in any other container. */
  tw_skip_fn skip;
  void *context;
  /* Where the tensors go. For a GPU, several threads read the file into pinned buffers, verify the
   * checksums and upload the storages. The storages are allocated and freed in the order of
   * `stream`, as by tw_tensor_empty_on(), and are complete when they are handed out. */
  tw_device device;
  tw_stream stream;
} tw_tree_options;

/* The whole value that a checkpoint holds. A tree never changes, so threads may share it until
 * tw_tree_free(). */
typedef struct tw_tree tw_tree;

/* Reads the whole value into memory of its own. Tensors that shared a storage in the file still
 * share it. The tw_value of each such tensor has one item, which is the shared storage as a tensor
 * of bytes. Quantized weights are in their stored parts, with or without TW_OPEN_RAW. Free the tree
 * with tw_tree_free(). The tree may outlast `checkpoint`. Thread-safe. */
TW_API tw_status tw_checkpoint_tree(const tw_checkpoint *checkpoint, const tw_tree_options *options,
                                    tw_tree **out, tw_error *err);

/* The outermost value. It belongs to `tree`, as do all the values inside it. Thread-safe. */
TW_API const tw_value *tw_tree_root(const tw_tree *tree);

/* Frees the tree. Tensors kept with tw_tensor_retain() stay valid. NULL is ignored. No other thread
 * may be using the tree. */
TW_API void tw_tree_free(tw_tree *tree);

/* A walk is for a caller that builds values of its own, and so needs no tree in memory. The walk
 * gives a sequence of steps, which the caller carries out on a stack. After the last step the stack
 * holds one value, the same one that tw_tree_root() would give. */
typedef struct tw_walk tw_walk;

enum {
  /* Pop `value.count` items, the last one first, and push the value that is made of them. A tuple
   * gets all its items in this step, and an object gets its callable and its arguments. A list, a
   * dict or a set may get more items from a later TW_STEP_FILL. If `id` isn't 0, keep the value
   * under that id; ids count up from 1. */
  TW_STEP_MAKE = 0,
  /* Push the value that is kept under `id`. */
  TW_STEP_RECALL = 1,
  /* Pop `value.count` items, and add them to the value that is kept under `id`. For an object,
   * `part` says what the items are: the object's keywords or its state, as a single item, or some
   * of its appended items or assigned entries. A tensor's attributes come with the part
   * TW_OBJECT_STATE. For any other value `part` is 0. */
  TW_STEP_FILL = 2
};

typedef struct tw_step {
  int32_t action; /* a TW_STEP_* value */
  int32_t part;   /* a TW_OBJECT_* value */
  size_t id;
  tw_value value; /* its `items` is NULL, and no NUL follows its `text` */
} tw_step;

/* Starts a walk. Like tw_checkpoint_tree(), this function calls `skip` and reads the tensors before
 * it returns. Free the walk with tw_walk_free() before closing `checkpoint`. Thread-safe. */
TW_API tw_status tw_checkpoint_walk(const tw_checkpoint *checkpoint, const tw_tree_options *options,
                                    tw_walk **out, tw_error *err);

/* Stores an array of the next steps, and its length, which is 0 at the end. The steps, their text
 * and their tensors belong to `walk`, and last until the next call. After an error the walk can
 * only be freed. No other thread may be using the walk. */
TW_API tw_status tw_walk_next(tw_walk *walk, const tw_step **out, size_t *out_count, tw_error *err);

/* Frees the walk. Tensors kept with tw_tensor_retain() stay valid. NULL is ignored. No other thread
 * may be using the walk. */
TW_API void tw_walk_free(tw_walk *walk);

/* Reads the named tensors as tw_checkpoint_tree() does, with their strides and shared storages, and
 * stores them in `out`, which has room for tw_checkpoint_count() of them. A tensor that was skipped
 * is NULL. The only flag that applies is TW_TREE_NUMPY_ON_CPU. Release each tensor with
 * tw_tensor_release(). After an error, `out` is unchanged. Thread-safe. */
TW_API tw_status tw_checkpoint_load(const tw_checkpoint *checkpoint, const tw_tree_options *options,
                                    tw_tensor **out, tw_error *err);

/* Checks that a dense copy of every tensor, one for each name, stays within max_expanded_bytes. The
 * copies are counted in `dtype`, or in each tensor's own dtype for TW_DTYPE_UNKNOWN. Returns
 * TW_ERR_LIMIT if making the sparse and expanded tensors dense would add more than that limit. The
 * call reads nothing. Thread-safe. */
TW_API tw_status tw_checkpoint_check_expansion(const tw_checkpoint *checkpoint, tw_dtype dtype,
                                               tw_error *err);

/* ---- Saving --------------------------------------------------------------------------------- */

enum {
  /* In a .pt, replace an object that torch's safe mode refuses by its attributes, or by its
   * arguments if it has no attributes. Replace a global that safe mode refuses by its name. A
   * module is still refused. */
  TW_SAVE_PLAIN_OBJECTS = 1
};

typedef struct tw_save_options {
  size_t size;
  /* "torch-zip", "safetensors" or "npz". By default the path's extension decides: .safetensors and
   * .npz name their formats, and .pt, .pth, .bin, .ckpt and .tar mean torch's. */
  const char *format;
  const tw_value *metadata; /* a dict of strings, which only safetensors can hold */
  /* The dtype to convert floating-point tensors to. A counter, such as Adam's `step`, is not
   * narrowed. A value outside the dtype's range is TW_ERR_DTYPE, and the message names its tensor.
   */
  tw_dtype float_dtype;
  uint32_t flags; /* TW_SAVE_* bits */
  tw_progress_fn progress;
  void *context;
  /* The most bytes of tensors in one file. If the value to save is larger, it must be a dict of
   * dense tensors with string keys, and is written as shards and an index, named as transformers
   * names them. A single tensor above the limit gets a shard of its own. */
  uint64_t max_shard_bytes;
} tw_save_options;

/* Writes `value` in the place of the model at `path`, whether that is one file or shards with an
 * index. After a failure or a kill, `path` holds either the whole old model or the whole new one.
 * Saving over a model that is open is safe. The new files get the owner and the permissions of the
 * old files. Saving over a read-only file is TW_ERR_IO. Equal input gives equal bytes.
 *
 * safetensors and npz hold a dict of tensors with string keys. torch's format holds any value that
 * torch.load(weights_only=True) accepts, and keeps tied weights tied. Whatever a format can't hold
 * is TW_ERR_UNSUPPORTED.
 *
 * A tensor on a GPU is downloaded a part at a time, in the order that tw_tensor_read() describes.
 * Thread-safe. */
TW_API tw_status tw_save_value(const char *path, const tw_value *value,
                               const tw_save_options *options, tw_error *err);

/* As tw_save_value(), for a dict of `count` tensors. Thread-safe. */
TW_API tw_status tw_save(const char *path, size_t count, const tw_str *names,
                         tw_tensor *const *tensors, const tw_save_options *options, tw_error *err);

/* ---- Converting ----------------------------------------------------------------------------- */

/* Whether `name` contains `pattern` as a substring, or matches it as a shell pattern with *, ?,
 * [set] and [!set]. Thread-safe. */
TW_API int32_t tw_name_matches(tw_str name, tw_str pattern);

/* A callback that stores the new name for `name`. `*mapped` starts as `name`. libtw copies the text
 * as soon as the callback returns, so the text may be in a buffer that `context` holds. */
typedef tw_status (*tw_map_name_fn)(void *context, tw_str name, tw_str *mapped, tw_error *err);

/* A borrowed array of texts. */
typedef struct tw_strs {
  const tw_str *items;
  size_t count;
} tw_strs;

enum {
  /* Leave out the tensors that can't be decoded, which are otherwise TW_ERR_UNSUPPORTED. From a
   * checkpoint opened with TW_OPEN_SALVAGE, such tensors and damaged tensors are left out even
   * without this flag. */
  TW_CONVERT_SKIP_UNREADABLE = 1
};

typedef struct tw_convert_options {
  size_t size;
  const char *format;       /* as in tw_save_options */
  tw_dtype float_dtype;     /* as in tw_save_options */
  uint32_t flags;           /* TW_CONVERT_* bits */
  uint64_t max_shard_bytes; /* as in tw_save_options */
  /* A tensor is written if its name matches a pattern of `include` and no pattern of `exclude`, by
   * the rule of tw_name_matches(). An empty `include` matches every name. */
  tw_strs include;
  tw_strs exclude;
  tw_strs strip_prefixes;  /* each is removed in turn from the names that start with it */
  tw_map_name_fn map_name; /* renames each written tensor, after strip_prefixes */
  tw_progress_fn progress;
  void *context; /* passed to each callback */
} tw_convert_options;

/* What a conversion wrote. The report owns its texts. Later releases may append fields. */
typedef struct tw_report {
  const char *path; /* of the file, or of the shards' index */
  size_t tensor_count;
  uint64_t byte_count; /* of the tensors' elements */
  size_t shard_count;  /* 1 for a single file */
  /* A line for each thing that was changed or left out, free of control codes. Anything that was
   * left out when the checkpoint was opened is reported by tw_checkpoint_warning() instead. */
  const char *const *notes;
  size_t note_count;
} tw_report;

/* Writes `checkpoint` to `path` as tw_save_value() does, in bounded memory.
 *
 * A .pt keeps the nesting and the scalars, unless tensors are selected, renamed or sharded. In
 * those cases, and in the other formats, the output is a flat dict of dense tensors. If the output
 * would replace any file of `checkpoint` and would lose any of its content, nothing is written and
 * the status is TW_ERR_ARGUMENT. The rounding that `float_dtype` asks for is not counted as a loss.
 *
 * Without `float_dtype`, quantized weights stay in their stored parts, and their scheme goes into
 * the output. A pattern or a new name for a weight applies to all its parts. If the parts would no
 * longer open as the same weight, the status is TW_ERR_ARGUMENT, unless `checkpoint` is raw. With
 * `float_dtype` the weights' values are written. The parts of a raw checkpoint, and those that
 * can't be decoded, then count as unreadable.
 *
 * `out` may be NULL. Otherwise free the report with tw_report_free(). Thread-safe. */
TW_API tw_status tw_convert(const tw_checkpoint *checkpoint, const char *path,
                            const tw_convert_options *options, tw_report **out, tw_error *err);

/* Frees the report and its texts. NULL is ignored. */
TW_API void tw_report_free(tw_report *report);

/* ---- The parameter provider ----------------------------------------------------------------- */

/* A provider is an ordered table of named parameters. All of them have one float dtype and are in C
 * order, and each has memory of its own. A new name goes last, and a name whose value is replaced
 * keeps its place. Threads may share a provider until tw_params_free(). No lock is held during a
 * callback, so a callback may use the provider too. */
typedef struct tw_params tw_params;

/* Rearranges the parameters at the end of a load. */
typedef tw_status (*tw_preprocess_fn)(void *context, tw_params *params, tw_error *err);

/* Receives one parameter. `name` and `value` are borrowed; call tw_tensor_retain() to keep the
 * value. */
typedef tw_status (*tw_visit_fn)(void *context, tw_str name, tw_tensor *value, tw_error *err);

typedef struct tw_load_options {
  size_t size;
  tw_map_name_fn map_name;     /* renames each tensor of this load */
  tw_preprocess_fn preprocess; /* runs once, after the tensors have been merged in */
  void *context;               /* passed to each callback */
  /* Without `skip`, a load fails on a tensor that is unreadable or complex, on the parts of a
   * weight that can't be decoded (see TW_WARNING_UNDECODED), and on values that have no name (see
   * tw_checkpoint_check_whole()). With `skip`, the load leaves them out, and calls `skip` for each.
   * For values that have no name, `skip` gets an empty name. */
  tw_skip_fn skip;
} tw_load_options;

/* Makes an empty provider of TW_FLOAT32 or TW_FLOAT64. Free it with tw_params_free().
 * Thread-safe. */
TW_API tw_status tw_params_new(tw_dtype dtype, tw_params **out, tw_error *err);

/* Frees the provider. Tensors that were taken from it stay valid. NULL is ignored. No other thread
 * may be using the provider. */
TW_API void tw_params_free(tw_params *params);

/* Converts every tensor of `checkpoint` and merges the results into `params`, in file order. Tied
 * weights each get a copy, and `checkpoint` may be closed afterwards. If a tensor is unreadable or
 * complex, or two tensors are mapped to one name, the load fails and `params` does not change. If
 * `preprocess` fails, `params` keeps the loaded tensors, and the changes that `preprocess` had made
 * by then. After a load, show the user any tw_checkpoint_warning(). Thread-safe. */
TW_API tw_status tw_params_load(tw_params *params, const tw_checkpoint *checkpoint,
                                const tw_load_options *options, tw_error *err);

/* Does the first half of tw_params_load(), for a caller that keeps parameters of `dtype` in memory
 * of its own, as a garbage-collected language must. It checks the checkpoint, and skips and renames
 * its tensors. Then it calls `visit`, with the options' `context`, on each tensor to load.
 *
 * The tensors are still unread, and in the file's dtypes. The caller converts each with
 * tw_tensor_read(), which reports a tensor that is unreadable or complex. The options' `preprocess`
 * must be NULL. Thread-safe. */
TW_API tw_status tw_params_select(const tw_checkpoint *checkpoint, tw_dtype dtype,
                                  const tw_load_options *options, tw_visit_fn visit, tw_error *err);

/* The number of parameters. Thread-safe. */
TW_API size_t tw_params_count(const tw_params *params);

/* Stores the parameter called `name`, or returns TW_ERR_NOT_FOUND. The tensor shares the provider's
 * memory, so later calls see what is written to it. Release it with tw_tensor_release().
 * Thread-safe. */
TW_API tw_status tw_params_get(const tw_params *params, tw_str name, tw_tensor **out,
                               tw_error *err);

/* Stores a converted copy of `value` under `name`. No name mapping applies. Thread-safe. */
TW_API tw_status tw_params_set(tw_params *params, tw_str name, const tw_view *value, tw_error *err);

/* As tw_params_get(), and also removes the parameter from the provider. Thread-safe. */
TW_API tw_status tw_params_pop(tw_params *params, tw_str name, tw_tensor **out, tw_error *err);

/* Removes the parameter called `name`, if there is one. Tensors that were taken from it stay valid.
 * Thread-safe. */
TW_API tw_status tw_params_delete(tw_params *params, tw_str name, tw_error *err);

/* Calls `visit` on each parameter, in order. A parameter that is added during the iteration is not
 * visited, nor is one that is removed before its turn. Thread-safe. */
TW_API tw_status tw_params_iterate(const tw_params *params, tw_visit_fn visit, void *context,
                                   tw_error *err);

/* ---- Matrix products ------------------------------------------------------------------------ */

typedef int32_t tw_activation;
enum {
  TW_ACTIVATION_NONE = 0,
  TW_RELU = 1,
  TW_GELU = 2, /* the exact one, with erf */
  TW_GELU_TANH = 3,
  TW_SILU = 4,
  TW_TANH = 5,
  TW_SIGMOID = 6
};

/* The name of CPU kernel `index` among those that this machine can run, fastest first, or NULL past
 * the last: "amx", "avx512_bf16", "avx512_vnni", "avx512", "avx_vnni", "avx2", "neon_bf16",
 * "neon_dot", "neon", "portable". The default kernel is the one that the environment variable
 * TW_CPU_KERNEL names, or else the first. Listing or choosing "amx" asks Linux for the use of AMX's
 * registers, after which sigaltstack() refuses stacks below AT_MINSIGSTKSZ. The string is static.
 * Thread-safe. */
TW_API const char *tw_cpu_kernel(size_t index);

enum {
  /* A GPU may round float32 operands to TF32, which has 11 significant bits, and multiply those on
   * tensor cores. The CPU ignores this flag. */
  TW_ALLOW_TF32 = 1
};

typedef struct tw_gemm_options {
  size_t size;
  const tw_view *bias; /* of C's dtype, and broadcast to the shape of A @ B */
  const char *kernel;  /* a name from tw_cpu_kernel(), or on a GPU from tw_cuda_kernel() */
  tw_activation activation;
  int32_t max_threads; /* a cap on tw_get_num_threads() for this call, or 0 for none */

  /* Vectors of any integer dtype, with one index for each row of the product. With `gather` or
   * `scatter`, A, B and C have two dimensions. An index that is negative or past the last row is
   * TW_ERR_INDEX, and nothing is written.
   *
   * With `gather`, row i of the product is made from row gather[i] of A.
   *
   * With `scatter`, C has any number of rows. All of C is multiplied by beta, and then row i of
   * activation(alpha * A @ B + bias) is added to row scatter[i], in the order of i. With beta == 1,
   * rows that no index names are not written. */
  const tw_view *gather;
  const tw_view *scatter;

  tw_stream stream;
  uint64_t flags; /* TW_ALLOW_TF32 */
} tw_gemm_options;

/* C = activation(alpha * A @ B + beta * C + bias), for these dtypes:
 *
 *   A          B                             C          sums
 *   float64    float64                       float64    float64
 *   float32    float32, float16, bfloat16    float32    float32
 *   float16    float16                       float16    float32
 *   bfloat16   bfloat16                      bfloat16   float32
 *   int8       int8                          int32      exact
 *
 * A C of 16 bits is rounded once, at the end. With bfloat16 on both sides, a kernel may flush
 * values below 2^-126 to zero. With int8, alpha is 1, beta is 0, there is no bias, activation or
 * scatter, and K is at most 131,071, so that every sum fits in int32.
 *
 * Shapes follow NumPy's matmul: A is (..., M, K), B is (..., K, N), the leading dimensions
 * broadcast, and an operand of one dimension is a vector. Strides are free, except that C's
 * elements must be distinct. C may overlap the other operands. With beta == 0, C is not read, so it
 * may hold NaN. The result does not depend on the number of threads.
 *
 * All views are on the CPU, or all on one GPU; see "GPUs" below for what differs there.
 *
 * Thread-safe, as long as no call writes memory that another call is using. */
TW_API tw_status tw_gemm(double alpha, const tw_view *a, const tw_view *b, double beta,
                         const tw_view *c, const tw_gemm_options *options, tw_error *err);

/* The dtype and the shape that an operation's output must have. */
typedef struct tw_result {
  tw_dtype dtype;
  int32_t ndim;
  int64_t shape[TW_MAX_DIMS];
} tw_result;

/* Describes the C that tw_gemm() needs for these operands, on any device. Of the options, only
 * `gather` and `scatter` matter; with `scatter`, the result describes the rows that are added to C.
 * No view's `data` is used. Thread-safe. */
TW_API tw_status tw_gemm_result(const tw_view *a, const tw_view *b, const tw_gemm_options *options,
                                tw_result *out, tw_error *err);

/* Stores only the rank and the shape of A @ B. `out_shape` needs room for the larger of the
 * operands' ranks. Thread-safe. */
TW_API tw_status tw_gemm_shape(const tw_view *a, const tw_view *b, int32_t *out_ndim,
                               int64_t *out_shape, tw_error *err);

/* A layer whose weights are packed once, for many products. A layer never changes, so threads may
 * share it until tw_linear_free(). */
typedef struct tw_linear tw_linear;

/* A value for `quantize`. No tensor has this dtype, so it has no name and no size. */
enum { TW_INT4 = 128 };

typedef struct tw_linear_options {
  size_t size;
  const char *kernel; /* as in tw_gemm_options */
  tw_activation activation;
  int32_t max_threads; /* for the packing */

  /* 0 keeps the weight's dtype. To be quantized, the weight must be finite and not float64.
   *
   * On the CPU, TW_INT8 and TW_INT4 round the weight to that many bits, with a scale for each 32
   * weights of a row. Each call rounds x to int8 in such blocks too. A row of x that isn't all
   * finite gives a row of NaN. docs/quantization.md has the errors.
   *
   * On a GPU, TW_INT8 and TW_INT4 store each weight as code * scale + offset, with a scale and an
   * offset for each 32 weights of a row. x is not rounded. tw_linear_new() then waits for `stream`.
   */
  tw_dtype quantize;
  uint32_t flags; /* TW_ALLOW_TF32 */

  tw_stream stream; /* for copying the weights */
} tw_linear_options;

typedef struct tw_apply_options {
  size_t size;
  int32_t max_threads; /* as in tw_gemm_options */
  uint32_t flags;      /* must be 0 */

  /* As in tw_gemm_options, for the rows of x and of y. `scatter` adds to what y holds. */
  const tw_view *gather;
  const tw_view *scatter;

  tw_stream stream;
} tw_apply_options;

/* Makes a layer from copies of `weight`, of shape (N, K), and of `bias`, which has shape (N) or is
 * NULL. Each is float64, float32, float16 or bfloat16, and the layer stores the weight in that
 * dtype. Sums are in float64 for float64 weights, and else in float32. The layer is on the weight's
 * device. A layer on a GPU may be applied on any stream. Free the layer with tw_linear_free().
 * Thread-safe. */
TW_API tw_status tw_linear_new(const tw_view *weight, const tw_view *bias,
                               const tw_linear_options *options, tw_linear **out, tw_error *err);

/* As tw_linear_new(). If `weight` is a quantized weight from a checkpoint, or consecutive rows of
 * one such as an expert of a stack, the layer repacks its codes and never holds its float32 values.
 * The weight is rounded again only if `quantize` asks for fewer bits than the codes have, or for
 * TW_INT8 where the codes are 8-bit floats. Thread-safe. */
TW_API tw_status tw_linear_from_tensor(const tw_tensor *weight, const tw_view *bias,
                                       const tw_linear_options *options, tw_linear **out,
                                       tw_error *err);

/* Frees the layer. NULL is ignored. No other thread may be using the layer. On a GPU the call
 * waits, as cudaFree() does, for the work that is queued. */
TW_API void tw_linear_free(tw_linear *layer);

/* As tw_gemm_result(), for the y of tw_linear_apply(). Thread-safe. */
TW_API tw_status tw_linear_result(const tw_linear *layer, const tw_view *x,
                                  const tw_apply_options *options, tw_result *out, tw_error *err);

/* y = activation(x @ weight.T + bias), for x of shape (..., K) and y of shape (..., N).
 *
 * x and y have one dtype: float64 for float64 weights, and else float32, float16 or bfloat16.
 * Strides, overlap, bfloat16 and thread safety are as for tw_gemm().
 *
 * On the CPU, a thread's second and later calls of one size allocate no memory, provided that x and
 * y are aligned, have contiguous rows and at most five dimensions, and don't overlap. A call still
 * allocates if it scatters into a y of 16 bits, has more than a million indices, or has a K above
 * 500,000. */
TW_API tw_status tw_linear_apply(const tw_linear *layer, const tw_view *x, const tw_view *y,
                                 const tw_apply_options *options, tw_error *err);

/* ---- Attention ------------------------------------------------------------------------------ */

enum {
  /* Query i sees at most the keys 0 to i, however many keys there are, as in torch. So a step of a
   * decoder over its cache leaves this flag out. */
  TW_ATTENTION_CAUSAL = 1
};

typedef struct tw_attention_options {
  size_t size;
  /* Broadcasts to (..., heads, queries, keys). It holds floats that are added to the scores, or
   * bools that are true for the keys that a query sees. */
  const tw_view *mask;
  const double *scale; /* or NULL for 1 / sqrt(size) */
  const char *kernel;  /* a name from tw_cpu_kernel() */
  int32_t max_threads; /* a cap on tw_get_num_threads() for this call, or 0 for none */
  uint32_t flags;      /* TW_ATTENTION_CAUSAL */
} tw_attention_options;

/* out = softmax(scale * q @ k.T + mask) @ v, without ever storing the scores, for these shapes:
 *
 *   q    (..., heads, queries, size)
 *   k    (..., groups, keys, size)
 *   v    (..., groups, keys, value size)
 *   out  (..., heads, queries, value size)
 *
 * `groups` divides `heads`, and adjacent heads share a group. The dimensions before the heads
 * broadcast, and a matrix is a single head. All four are float64, float32, float16 or bfloat16,
 * except that k and v may have 16 bits if q and out are float32. The arithmetic is in float32, or
 * in float64 for float64.
 *
 * A query that sees no key gives zeros. Hidden keys may be skipped, so a NaN in their part of k or
 * v need not reach the result. Strides are free, and out may overlap the other operands. The result
 * does not depend on the number of threads. A view on a GPU is TW_ERR_UNSUPPORTED.
 *
 * Thread-safe, as long as no call writes memory that another call is using. */
TW_API tw_status tw_attention(const tw_view *q, const tw_view *k, const tw_view *v,
                              const tw_view *out, const tw_attention_options *options,
                              tw_error *err);

/* Describes the `out` that tw_attention() needs. No view's `data` is used. Thread-safe. */
TW_API tw_status tw_attention_result(const tw_view *q, const tw_view *k, const tw_view *v,
                                     const tw_attention_options *options, tw_result *out,
                                     tw_error *err);

/* ---- Models --------------------------------------------------------------------------------- */

/* A program that torch.export.save() wrote, ready to run on the CPU. docs/models.md lists the
 * operators and the limits. Any number of threads may use a model at once, until tw_model_free().
 *
 * The buffers that the program changes, such as a cache of keys and values, are the model's state,
 * and keep their values from run to run. Runs of a model with state take turns. */
typedef struct tw_model tw_model;

enum {
  /* Run each primitive as it was lowered, with no fusion or other rewrite. */
  TW_MODEL_NO_REWRITES = 1,
  /* Only describe the program. Its weights are not prepared, it may use operators that libtw
   * lacks, and it can't be run. */
  TW_MODEL_INSPECT = 2
};

typedef struct tw_model_options {
  size_t size;
  /* Replaces the file's weights by name. A weight that is missing, left over or of another shape is
   * an error. */
  const tw_checkpoint *weights;
  const char *kernel; /* as in tw_gemm_options */
  tw_dtype quantize;  /* as in tw_linear_options, for the linear layers and the embeddings */
  uint32_t flags;     /* TW_MODEL_* bits */
  /* The most bytes that the constants that loading computes, or the values of one run, may take.
   * More is TW_ERR_LIMIT. The default is the size of the machine's memory. */
  uint64_t max_bytes;
  /* Names of tensors in the exported graph, such as "linear_3", to append to the outputs. */
  tw_strs extra_outputs;
} tw_model_options;

/* Loads a .pt2. Nothing in the file is executed or loaded as a library. If the program uses
 * operators that libtw lacks, the status is TW_ERR_UNSUPPORTED, and the message names as many as
 * fit; TW_MODEL_INSPECT and tw_model_describe() give them all. Free the model with tw_model_free().
 * Thread-safe. */
TW_API tw_status tw_model_open(const char *path, const tw_model_options *options, tw_model **out,
                               tw_error *err);

/* As tw_model_open(), from a .pt2 that was opened as a checkpoint: from memory, say, or with other
 * limits. Open a program that may have no weights with TW_OPEN_ALLOW_EMPTY. The model may outlast
 * `checkpoint` and the options' `weights`. Thread-safe. */
TW_API tw_status tw_model_from_checkpoint(const tw_checkpoint *checkpoint,
                                          const tw_model_options *options, tw_model **out,
                                          tw_error *err);

/* Makes a model that shares the weights of `model`, and has a copy of its state. Free each with
 * tw_model_free(), in any order. Thread-safe. */
TW_API tw_status tw_model_clone(const tw_model *model, tw_model **out, tw_error *err);

/* Gives the state the values that it had when the file was loaded. Thread-safe. */
TW_API tw_status tw_model_reset(tw_model *model, tw_error *err);

/* Frees the model and its descriptions. NULL is ignored. No other thread may be using the model. */
TW_API void tw_model_free(tw_model *model);

/* The size of one dimension, or a symbol that sizes depend on. */
typedef struct tw_size {
  /* NULL for a fixed size. Otherwise a symbol or an expression, such as "batch" or "2*length + 1",
   * free of control codes. */
  const char *name;
  int64_t min, max; /* equal for a fixed size; INT64_MAX means no bound */
} tw_size;

/* The program writes to this input. */
enum { TW_PORT_CHANGED = 1 };

/* An input or an output. A number that can change from run to run has no dimensions. */
typedef struct tw_port {
  tw_str name;
  tw_dtype dtype;
  int32_t ndim;
  const tw_size *shape; /* `ndim` sizes */
  uint64_t flags;       /* TW_PORT_* bits */
} tw_port;

/* A call in the exported graph. A text that the file doesn't give is empty. */
typedef struct tw_site {
  tw_str name;   /* of the call's result, such as "linear_3" */
  tw_str op;     /* such as "aten.linear.default" */
  tw_str module; /* such as "encoder.layer.0.output.dense" */
  tw_str line;   /* such as "modeling_bert.py:412" */
} tw_site;

/* An operator, or a form of one, that the program uses and libtw lacks. */
typedef struct tw_lack {
  tw_site site;     /* the first use */
  const char *form; /* such as "with mode 'area'", or empty if libtw lacks the whole operator */
  const char *text; /* all of this struct in one line, free of control codes */
  int64_t uses;
} tw_lack;

/* Later releases may append fields. */
typedef struct tw_model_info {
  /* The inputs and the outputs, flattened in the order of the exported signature. */
  const tw_port *inputs;
  size_t input_count;
  const tw_port *outputs;
  size_t output_count;
  /* The symbols of the inputs' dynamic sizes, with their exported ranges. */
  const tw_size *symbols;
  size_t symbol_count;
  /* Further conditions on the inputs' sizes, free of control codes. */
  tw_strs guards;
  /* The names of the buffers that the program changes. */
  tw_strs state;
  /* How Python nests the inputs and outputs, as the JSON {"args": [TREE, ...], "names": [TEXT,
   * ...], "kwargs": [[TEXT, TREE], ...], "result": TREE}. "names" has a name for each of "args". A
   * TREE is {"tensor": INDEX}, {"number": INDEX}, {"fixed": VALUE}, {"tuple": [TREE, ...]},
   * {"list": [TREE, ...]} or {"dict": [[KEY, TREE], ...]}. */
  tw_str nesting;
  /* Only a model that was opened with TW_MODEL_INSPECT can have any. */
  const tw_lack *lacks;
  size_t lack_count;
} tw_model_info;

/* Describes the model. The result belongs to `model`. Thread-safe. */
TW_API const tw_model_info *tw_model_describe(const tw_model *model);

/* Lists the primitives that each run computes, after the rewrites, with a line for each. The text
 * is for people, and may change between releases. Stores its length in `*out_size`, and as much of
 * it as fits, with a final NUL, in the `capacity` bytes at `out`. Thread-safe. */
TW_API tw_status tw_model_graph(const tw_model *model, char *out, size_t capacity, size_t *out_size,
                                tw_error *err);

/* One kernel call of a run. After fusion, `site` is one of the calls that the step computes. Later
 * releases may append fields. */
typedef struct tw_timing {
  const char *primitive; /* such as "matmul" */
  tw_site site;
  int64_t start_ns, end_ns; /* since the start of the run */
} tw_timing;

/* A callback that is called before each step of a run. To cancel the run, it returns
 * TW_ERR_CANCELLED or any other failure. */
typedef tw_status (*tw_poll_fn)(void *context, tw_error *err);

/* A callback that receives one step's timing, which is borrowed. */
typedef tw_status (*tw_timing_fn)(void *context, const tw_timing *timing, tw_error *err);

/* A callback that stores in `*out_data` where output `index` goes. `output` has its dtype and its
 * shape. The memory must hold the elements in C order, be aligned to their size, and overlap no
 * input or other output. It is called once for each output, in order, before any is written. */
typedef tw_status (*tw_place_fn)(void *context, size_t index, const tw_view *output,
                                 void **out_data, tw_error *err);

/* A run calls its callbacks on the caller's thread. If the model has state, they must not use the
 * model. */
typedef struct tw_run_options {
  size_t size;
  int32_t max_threads; /* as in tw_gemm_options */
  uint32_t flags;      /* must be 0 */
  /* Is read atomically before each step. Once another thread or a signal handler has made it
   * nonzero, the run ends with TW_ERR_CANCELLED. */
  const volatile int32_t *cancel;
  tw_poll_fn poll;
  tw_timing_fn profile; /* is called for each step, after the run has ended */
  void *context;        /* passed to each callback */
} tw_run_options;

/* Runs the program, and stores a new tensor for each output in `outputs`. Release each with
 * tw_tensor_release(). The counts must be the model's.
 *
 * The inputs are on the CPU, and may have any strides. A wrong dtype is TW_ERR_DTYPE. A wrong rank
 * or size, a size outside the exported range and a broken guard are TW_ERR_SHAPE. An index out of
 * range is TW_ERR_INDEX. The result does not depend on the number of threads.
 *
 * A run that fails leaves the inputs as they were, and takes back what it appended to a cache. If
 * it has changed the state in another way, later runs fail with TW_ERR_ARGUMENT until
 * tw_model_reset(). Thread-safe. */
TW_API tw_status tw_model_run(tw_model *model, const tw_view *inputs, size_t input_count,
                              tw_tensor **outputs, size_t output_count,
                              const tw_run_options *options, tw_error *err);

/* As tw_model_run(), into the caller's memory. Each output must have the right dtype and shape, be
 * in C order and aligned to its elements, and overlap no input or other output. After a failure,
 * some of the outputs may have been written.
 *
 * The call allocates no memory if a recent run had the same sizes, provided that the model has at
 * most 128 inputs, and no input or output has more than five dimensions. The first run on each
 * thread, and a run beside more other runs than ever before, still allocate. */
TW_API tw_status tw_model_run_into(tw_model *model, const tw_view *inputs, size_t input_count,
                                   const tw_view *outputs, size_t output_count,
                                   const tw_run_options *options, tw_error *err);

/* As tw_model_run_into(), for outputs whose sizes the caller doesn't know beforehand, such as sizes
 * that depend on the inputs' values. `place` gets the options' `context`. */
TW_API tw_status tw_model_run_placed(tw_model *model, const tw_view *inputs, size_t input_count,
                                     tw_place_fn place, const tw_run_options *options,
                                     tw_error *err);

/* ---- GPUs ----------------------------------------------------------------------------------- */

/* libtw loads NVIDIA's driver when a call first needs it. Like the CUDA runtime, libtw works in
 * each GPU's primary context, and every call restores the thread's current context before it
 * returns. A call that needs a GPU returns TW_ERR_UNSUPPORTED in a CPU-only build, with a driver
 * that is missing or too old, on a chip before Ampere, and in a process that was forked after CUDA
 * started.
 *
 * A product on a GPU is queued on the `stream` of its options, and the call returns without
 * waiting. A product on a GPU differs from a product on the CPU in these ways:
 *
 * - The first use of a kernel on a device loads the kernel, and compares its result on a small
 *   problem with the CPU's. If the results differ, every use of the kernel returns TW_ERR_DEVICE,
 *   but a kernel for Hopper gives way to a slower one, with a tw_cuda_warning(). The first use
 *   waits for this check, so it returns TW_ERR_ARGUMENT while the stream is capturing a graph; see
 *   tw_cuda_warm_up().
 * - Views must be aligned to the size of their elements, and M, N and K are at most 2^30.
 * - Indices have 32 or 64 bits. A row whose index is out of range is skipped. Once the GPU has met
 *   such an index, the device's next product, download or tw_cuda_synchronize() returns
 *   TW_ERR_INDEX.
 * - Rows that scatter to the same row are added in no fixed order. If C has a 16-bit dtype or
 *   overlaps an input, a scatter also rewrites C's other rows with their own values. */

/* Stores the number of GPUs, which is at least 1. If there is no GPU, the call fails and the error
 * says why. Thread-safe. */
TW_API tw_status tw_cuda_device_count(int32_t *out, tw_error *err);

/* Later releases may append fields. */
typedef struct tw_cuda_properties {
  const char *name;
  int32_t major, minor; /* the compute capability */
  int32_t multiprocessors;
  int32_t max_shared_bytes; /* the most shared memory that one block can have */
} tw_cuda_properties;

/* Describes a GPU, even one that is too old to use. The result is static. Thread-safe. */
TW_API tw_status tw_cuda_describe(int32_t device, const tw_cuda_properties **out, tw_error *err);

/* Returns the name of the built-in kernel for products at `index`, or NULL past the last kernel. A
 * CPU-only build has no kernels. Names may change between releases. The string is static.
 * Thread-safe. */
TW_API const char *tw_cuda_kernel(size_t index);

/* Returns the process's warning at `index`, or NULL past the last one. A warning says that a kernel
 * failed its first-use check, and that slower kernels take its place. After a warm-up or after the
 * first products, show the user any warnings. The string is static. Thread-safe. */
TW_API const char *tw_cuda_warning(size_t index);

/* Loads and checks every kernel that the device can run, including the kernels of saved plans, so
 * that any later product can be captured in a graph. If a built-in kernel fails its check and no
 * other can replace it, the call returns TW_ERR_DEVICE, and the other kernels remain usable.
 * Thread-safe. */
TW_API tw_status tw_cuda_warm_up(int32_t device, tw_error *err);

/* Waits for the work that is queued on `stream`, and reports any failure of that work.
 * Thread-safe. */
TW_API tw_status tw_cuda_synchronize(int32_t device, tw_stream stream, tw_error *err);

/* Makes later work on the stream `then` wait for the work that is already queued on the stream
 * `first`. The caller doesn't wait. If only `then` is capturing a graph, the call does nothing. If
 * only `first` is capturing, the call returns TW_ERR_ARGUMENT. Thread-safe. */
TW_API tw_status tw_cuda_order(int32_t device, tw_stream first, tw_stream then, tw_error *err);

/* The lifetime of GPU memory
 *
 * A tensor may be released while work on it is still queued. Its memory is freed, or goes back to
 * its owner, after all of this work has run:
 *
 * - Work on the stream that the tensor was allocated on. For a tensor that was wrapped, or that
 *   came through DLPack, this is the default stream.
 * - Products and copies that libtw has queued on any other stream.
 * - If the tensor was ever exported through DLPack, all work that is queued on the GPU.
 *
 * For a kernel of your own on another stream, call tw_cuda_order() before the release. Keep the
 * tensors that a captured graph uses for as long as the graph may run.
 *
 * An owner may be released from a thread of libtw's. The caller of a release waits in two cases:
 * for an exported tensor with a driver before CUDA 12.5, and while released tensors hold more than
 * a sixteenth of the GPU's memory. */

/* Stores up to `capacity` streams that may be capturing a graph on `device`, and returns how many
 * it stored, or -1 if it can't tell. It is called on the thread that releases or allocates. */
typedef int32_t (*tw_stream_finder)(int32_t device, tw_stream *out, int32_t capacity);

/* Waiting for all of a GPU's work invalidates any graph that is being captured on that GPU. So
 * while libtw knows of a capture, it postpones freeing an exported tensor until a later release,
 * allocation or tw_cuda_synchronize(). libtw sees captures on blocking streams by itself. Set a
 * finder if an exported tensor may be released while a non-blocking stream captures. A process has
 * one finder, and NULL removes it. Thread-safe. */
TW_API void tw_cuda_set_stream_finder(tw_stream_finder find);

/* From this call on, libtw keeps the GPU memory of released tensors instead of calling their owners
 * or the finder. exit() makes this call. A language's runtime makes it earlier, before the runtime
 * shuts down. Thread-safe. */
TW_API void tw_cuda_prepare_exit(void);

/* Returns 1 if the tensor is on a GPU and other code has its memory too, because the memory has an
 * owner or was exported through DLPack. Otherwise returns 0. Thread-safe. */
TW_API int32_t tw_tensor_is_shared(const tw_tensor *tensor);

/* Promises that the owner of the tensor's GPU memory won't reuse it before the queued work has run,
 * for example because you make the owner's stream wait. Unless the tensor is exported, its last
 * release then releases the owner at once, and doesn't call the driver. Thread-safe. */
TW_API void tw_tensor_assume_ordered(const tw_tensor *tensor);

/* Stores the plan for A @ B: the kernel's name, which is static, and the number of splits of K.
 * Both views must be on one GPU, and their `data` is not used. `flags` are those of
 * tw_gemm_options. Thread-safe. */
TW_API tw_status tw_cuda_get_plan(const tw_view *a, const tw_view *b, uint64_t flags,
                                  const char **out_kernel, int32_t *out_splits, tw_error *err);

/* Sets the kernel and the number of splits of K that this process uses, on the views' GPU, for
 * products and layers whose operands have these dtypes, sizes and transpositions. `splits` is at
 * most 1,024, or 8 for a skinny kernel, and 0 lets libtw's heuristic choose the splits. If `kernel`
 * is NULL, the heuristic chooses the whole plan. Thread-safe. */
TW_API tw_status tw_cuda_set_plan(const tw_view *a, const tw_view *b, uint64_t flags,
                                  const char *kernel, int32_t splits, tw_error *err);

/* Saves the plan that tw_cuda_get_plan() reports in the cache folder. Later processes use the plan
 * if they have the same kind of GPU and the same built-in kernels. A kernel from
 * tw_cuda_add_kernel() is saved with the plan, and must have been loaded from PTX.
 *
 * A process reads a GPU's saved plans once, when it first needs a plan there. It ignores a plan
 * whose files are damaged, or whose kernel can't be loaded or fails its check. Thread-safe. */
TW_API tw_status tw_cuda_save_plan(const tw_view *a, const tw_view *b, uint64_t flags,
                                   tw_error *err);

/* Stores the path of the cache folder, with a final NUL, in the `capacity` bytes at `out`. The path
 * is the first of $TW_CACHE_DIR, $XDG_CACHE_HOME/libtw and $HOME/.cache/libtw whose variable is
 * set. The call returns TW_ERR_IO if no variable is set, or if the path doesn't fit. The folder
 * need not exist, and the call needs no GPU. Thread-safe. */
TW_API tw_status tw_cuda_cache_folder(char *out, size_t capacity, tw_error *err);

/* A kernel of the caller's, loaded on one GPU. A function is immutable, so threads may share it
 * until tw_cuda_function_free(). */
typedef struct tw_cuda_function tw_cuda_function;

/* Loads the kernel `name` from `image`, which is a fat binary, a cubin, or PTX that ends in NUL.
 * Each block of the kernel has `threads` threads along x, and `shared_bytes` of dynamic shared
 * memory. Thread-safe. */
TW_API tw_status tw_cuda_function_load(int32_t device, const void *image, const char *name,
                                       int32_t threads, int32_t shared_bytes,
                                       tw_cuda_function **out, tw_error *err);

/* Frees the handle, which no other thread may be using. The kernel's code stays on the GPU, where
 * queued launches may still need it. NULL is ignored. */
TW_API void tw_cuda_function_free(tw_cuda_function *function);

/* Queues a launch. `grid` holds three sizes, and `arguments` holds a pointer to each of the
 * kernel's arguments, as for cuLaunchKernel(). Thread-safe. */
TW_API tw_status tw_cuda_function_launch(const tw_cuda_function *function, const int64_t *grid,
                                         void *const *arguments, tw_stream stream, tw_error *err);

/* A flag of tw_cuda_function_launch_with(): from Hopper on, the kernel may start before the
 * stream's previous kernel has ended. The kernel must wait for that one with griddepcontrol.wait.
 */
enum { TW_LAUNCH_EARLY = 1 };

/* As tw_cuda_function_launch(), in clusters of `cluster` blocks along x. A cluster has 1 block, or
 * from Hopper on up to 8. Thread-safe. */
TW_API tw_status tw_cuda_function_launch_with(const tw_cuda_function *function, const int64_t *grid,
                                              int32_t cluster, uint64_t flags,
                                              void *const *arguments, tw_stream stream,
                                              tw_error *err);

/* Writes the 128 bytes of a tensor map to `out`, for a kernel that copies boxes of `view` with TMA.
 * `box` has a size for each of the view's 1 to 5 dimensions. `swizzle` is 0, or the bytes of a
 * box's row: 32, 64 or 128. With TW_ALLOW_TF32 in `flags`, loads round float32. Thread-safe. */
TW_API tw_status tw_cuda_tensor_map(const tw_view *view, const int64_t *box, int32_t swizzle,
                                    uint64_t flags, void *out, tw_error *err);

/* Registers `function` as a kernel that products on its GPU can name. The function must be compiled
 * from the code that this release's tw.kernels generates for the kernel `like`, with the tile size
 * changed to the M, N and K in `tile`. The first use of the new kernel checks it. If the GPU
 * already has a kernel of the function's name, the call keeps that kernel. Thread-safe. */
TW_API tw_status tw_cuda_add_kernel(const tw_cuda_function *function, const char *like,
                                    const int32_t *tile, tw_error *err);

/* ---- Threads -------------------------------------------------------------------------------- */

/* Sets how many threads, the caller among them, work on one large product or copy: 1 to 1,024, or 0
 * for the default. The default is the environment variable TW_NUM_THREADS if that holds a number in
 * this range, and otherwise what the affinity mask and the cgroup's CPU quota allow. Workers start
 * when first needed, and again after fork(). Thread-safe; calls that have already started keep
 * their number of threads. */
TW_API tw_status tw_set_num_threads(int32_t count, tw_error *err);

/* The number of threads that large products and copies use at present. Thread-safe. */
TW_API int32_t tw_get_num_threads(void);

#ifdef __cplusplus
}
#endif

#endif /* TW_H */
