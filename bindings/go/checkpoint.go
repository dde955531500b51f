package tw

// #include <tw.h>
import "C"

import (
	"fmt"
	"io/fs"
	"math/big"
	"sync/atomic"
	"unsafe"
)

// A Checkpoint is the named tensors and the scalars of a file, a folder or a sharded model.
type Checkpoint struct {
	ptr   *C.tw_checkpoint
	name  string
	calls atomic.Int32 // counts the calls that are using ptr; Close subtracts one, and -1 frees ptr
}

// OpenOptions are settings for opening a checkpoint. Zero is the default for each.
type OpenOptions struct {
	// NoMmap reads the whole file into memory when it is opened, so that nothing which happens to it
	// later matters.
	NoMmap bool

	// Mmap maps the file, and uses elements where they lie, unchecked. If the file is then rewritten in
	// place or cut, the program gets the new bytes or crashes.
	Mmap bool

	// Salvage opens a file whose save was cut short. The tensors that are lost fail when read.
	Salvage bool

	// AllowEmpty opens a file even if it has weights and none of them can be listed as a tensor.
	AllowEmpty bool

	// Raw lists the stored parts of each quantized weight, such as its codes and its scales. Without
	// Raw, such a weight is one float32 tensor with its true shape.
	Raw bool

	// These limits protect against hostile files. An error names the limit that the file passed.
	MaxDepth, MaxNameBytes, MaxPaths, MaxPickleBytes, MaxIndexBytes, MaxExpandedBytes, MaxInflation uint64
}

// Open reads a checkpoint's index, and runs nothing in it. A tensor's elements are read and checked
// when they are used, which is an error if the file has been rewritten in place or cut by then.
func Open(path string) (*Checkpoint, error) { return OpenOptions{}.Open(path) }

// OpenBytes opens a copy of a checkpoint's bytes.
func OpenBytes(data []byte) (*Checkpoint, error) { return OpenOptions{}.OpenBytes(data) }

// OpenFS opens a checkpoint in a file system, such as an embed.FS, by reading it into memory.
func OpenFS(fsys fs.FS, name string) (*Checkpoint, error) { return OpenOptions{}.OpenFS(fsys, name) }

// Open is the function Open, with these options.
func (o OpenOptions) Open(path string) (*Checkpoint, error) {
	return o.open(path, func(f *frame, options *C.tw_open_options, out **C.tw_checkpoint) C.tw_status {
		return C.tw_checkpoint_open(f.cString("path", path), options, out, f.err)
	})
}

// OpenBytes is the function OpenBytes, with these options.
func (o OpenOptions) OpenBytes(data []byte) (*Checkpoint, error) {
	return o.openMemory("<memory>", data)
}

// OpenFS is the function OpenFS, with these options.
func (o OpenOptions) OpenFS(fsys fs.FS, name string) (*Checkpoint, error) {
	if fsys == nil {
		return nil, errorf(ErrArgument, "the file system is nil")
	}
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return nil, fmt.Errorf("tw: %w", err)
	}
	return o.openMemory(name, data)
}

func (o OpenOptions) openMemory(name string, data []byte) (*Checkpoint, error) {
	return o.open(name, func(f *frame, options *C.tw_open_options, out **C.tw_checkpoint) C.tw_status {
		if len(data) == 0 {
			return C.tw_checkpoint_open_memory(nil, 0, nil, options, out, f.err)
		}
		// In any other form than &data[0], cgo would search the object around data for Go pointers.
		return C.tw_checkpoint_open_memory(unsafe.Pointer(&data[0]), C.size_t(len(data)), nil, options, out, f.err)
	})
}

func (o OpenOptions) open(name string, open func(*frame, *C.tw_open_options, **C.tw_checkpoint) C.tw_status) (*Checkpoint, error) {
	ptr, err := create(func(f *frame, out **C.tw_checkpoint) C.tw_status {
		options := C.tw_open_options{
			size: C.sizeof_tw_open_options,
			flags: flag[C.uint64_t](o.NoMmap, C.TW_OPEN_NO_MMAP) |
				flag[C.uint64_t](o.Mmap, C.TW_OPEN_MMAP) |
				flag[C.uint64_t](o.Salvage, C.TW_OPEN_SALVAGE) |
				flag[C.uint64_t](o.AllowEmpty, C.TW_OPEN_ALLOW_EMPTY) |
				flag[C.uint64_t](o.Raw, C.TW_OPEN_RAW),
			name:               f.text(name).data,
			max_depth:          C.uint64_t(o.MaxDepth),
			max_name_bytes:     C.uint64_t(o.MaxNameBytes),
			max_paths:          C.uint64_t(o.MaxPaths),
			max_pickle_bytes:   C.uint64_t(o.MaxPickleBytes),
			max_index_bytes:    C.uint64_t(o.MaxIndexBytes),
			max_expanded_bytes: C.uint64_t(o.MaxExpandedBytes),
			max_inflation:      C.uint64_t(o.MaxInflation),
		}
		return open(f, &options, out)
	})
	if err != nil {
		return nil, err
	}
	return &Checkpoint{ptr: ptr, name: name}, nil
}

func (c *Checkpoint) handle() *C.tw_checkpoint {
	if c == nil {
		return nil
	}
	return c.ptr
}

// checkpoint keeps c's handle alive until the call returns, even if a hook closes c.
func (f *frame) checkpoint(c *Checkpoint) *C.tw_checkpoint {
	ptr := c.handle()
	if ptr == nil {
		f.failf(ErrClosed, "the checkpoint is nil or closed")
	}
	c.calls.Add(1)
	f.onRelease(func() { c.release(ptr) })
	return ptr
}

func (c *Checkpoint) release(ptr *C.tw_checkpoint) {
	if c.calls.Add(-1) < 0 {
		C.tw_checkpoint_close(ptr)
	}
}

// Close frees the checkpoint. Tensors taken from it stay valid. The error is always nil.
func (c *Checkpoint) Close() error {
	if c.handle() != nil {
		c.release(c.ptr)
		c.ptr = nil
	}
	return nil
}

// Format returns the format, such as "torch-zip" or "safetensors".
func (c *Checkpoint) Format() string { return C.GoString(C.tw_checkpoint_format(c.handle())) }

// Names returns the names of the tensors, in file order. They come from the file as they are, so
// print them with %q.
func (c *Checkpoint) Names() []string {
	names := make([]string, C.tw_checkpoint_count(c.handle()))
	for i := range names {
		names[i] = goString(C.tw_checkpoint_name(c.ptr, C.size_t(i)))
	}
	return names
}

// Tensor returns the named tensor without reading or copying its elements. Close it when done. An
// unknown name gives an error that matches ErrNotFound.
func (c *Checkpoint) Tensor(name string) (*Tensor, error) {
	return newTensor(func(f *frame, out **C.tw_tensor) C.tw_status {
		return C.tw_checkpoint_find(f.checkpoint(c), f.text(name), out, f.err)
	})
}

// LoadOptions are the optional parts of a load. Zero is the default for each.
type LoadOptions struct {
	Device Device
	Stream Stream // on a GPU, as for Device.Empty

	// Skip is told of each tensor that can't be read, which is then left out. Without Skip, such a
	// tensor is an error.
	Skip func(name, reason string)
}

// Load reads and verifies every named tensor into memory of its own, on the CPU or on a GPU, with
// several threads. Tensors keep their strides, and those that share memory in the file still share it.
// Close each tensor when done. options may be nil.
func (c *Checkpoint) Load(options *LoadOptions) (map[string]*Tensor, error) {
	o := orDefaults(options)
	return create(func(f *frame, tensors *map[string]*Tensor) C.tw_status {
		checkpoint, names, back := f.checkpoint(c), c.Names(), f.callbacks(&hooks{skip: o.Skip})
		settings := C.tw_tree_options{size: C.sizeof_tw_tree_options, skip: back.skip, context: back.context,
			device: o.Device.id, stream: C.tw_stream(o.Stream)}
		handles := inC(f, make([]*C.tw_tensor, len(names))...)
		f.check(C.tw_checkpoint_load(checkpoint, &settings, handles, f.err))
		*tensors = make(map[string]*Tensor, len(names))
		for i, handle := range unsafe.Slice(handles, len(names)) {
			if handle != nil {
				(*tensors)[names[i]] = &Tensor{handle}
			}
		}
		return C.TW_OK
	})
}

// Warnings returns what in the file can't be read, or was left out.
func (c *Checkpoint) Warnings() []string {
	return stringsOf(func(i C.size_t) *C.char { return C.tw_checkpoint_warning(c.handle(), i) })
}

// Unreadable returns the tensors that are known to fail when read, each with the reason.
func (c *Checkpoint) Unreadable() map[string]string {
	reasons := map[string]string{}
	for i, name := range c.Names() {
		if reason := C.tw_checkpoint_problem(c.ptr, C.size_t(i)); reason != nil {
			reasons[name] = C.GoString(reason)
		}
	}
	return reasons
}

// A Scheme tells how a weight is quantized in its file.
type Scheme struct {
	Name  string  // such as "GPTQ" or "Q4_K"
	Bytes int64   // of all its stored parts
	Bits  float64 // for each weight, with the scales and the other parts
}

// Quantized returns the weights that are decoded from a quantized form, each with its scheme.
func (c *Checkpoint) Quantized() map[string]Scheme {
	schemes := map[string]Scheme{}
	for i, name := range c.Names() {
		var bytes C.uint64_t
		var bits C.double
		if scheme := C.tw_checkpoint_scheme(c.ptr, C.size_t(i), &bytes, &bits); scheme != nil {
			schemes[name] = Scheme{C.GoString(scheme), int64(bytes), float64(bits)}
		}
	}
	return schemes
}

// Verify checks every checksum in the file, and returns how many there are. Some formats have none.
func (c *Checkpoint) Verify() (int, error) {
	count, err := create(func(f *frame, out *C.size_t) C.tw_status {
		return C.tw_checkpoint_verify(f.checkpoint(c), out, f.err)
	})
	return int(count), err
}

// Metadata returns the file's scalars, named as its tensors are. Each is nil, a bool, an int64, a
// *big.Int if it is too large for that, a float64 or a string.
func (c *Checkpoint) Metadata() (map[string]any, error) {
	var count C.size_t
	scalars, err := create(func(f *frame, out **C.tw_scalar) C.tw_status {
		return C.tw_checkpoint_metadata(f.checkpoint(c), out, &count, f.err)
	})
	if err != nil {
		return nil, err
	}
	metadata := make(map[string]any, count)
	for _, scalar := range unsafe.Slice(scalars, count) {
		metadata[goString(scalar.name)] = valueOf(scalar)
	}
	return metadata, nil
}

func valueOf(scalar C.tw_scalar) any {
	switch scalar.kind {
	case C.TW_VALUE_BOOL:
		return scalar.integer != 0
	case C.TW_VALUE_INT:
		return int64(scalar.integer)
	case C.TW_VALUE_BIG_INT:
		value, _ := new(big.Int).SetString(goString(scalar.text), 10)
		return value
	case C.TW_VALUE_FLOAT:
		return float64(scalar.real)
	case C.TW_VALUE_STRING:
		return goString(scalar.text)
	}
	return nil
}
