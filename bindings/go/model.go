package tw

// #include <tw.h>
import "C"

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A Model is a program that torch.export.save wrote, which runs on the CPU. All of its methods, Close
// too, may be called from many goroutines at once.
//
// The buffers that the program changes, such as a cache of keys and values, keep their values from run
// to run, and the runs of such a model take turns. Give each conversation a Clone.
type Model struct {
	inputs, outputs []Port
	mutex           sync.RWMutex // each call holds it for reading, and Close for writing
	ptr             *C.tw_model
}

// ModelOptions are settings for loading a model. Zero is the default for each.
type ModelOptions struct {
	// Weights replaces the file's weights by name. A weight that is missing, left over or of another
	// shape is an error. It may be closed once the model is loaded.
	Weights *Checkpoint

	Quantize   DType  // as in LinearOptions, for the linear layers and the embeddings
	Kernel     string // one of CPUKernels
	NoRewrites bool   // turns fusion and the other rewrites off

	// MaxBytes limits the memory for the values of one run, and for the constants that loading
	// computes. The default is the size of the machine's memory.
	MaxBytes uint64
}

// OpenModel loads a .pt2, and executes nothing in it. If the program uses operators that libtw lacks,
// the error matches ErrUnsupported and names them all. options may be nil.
func OpenModel(path string, options *ModelOptions) (*Model, error) {
	file, err := OpenOptions{AllowEmpty: true}.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return NewModel(file, options)
}

// NewModel is OpenModel, for a .pt2 that was opened as a checkpoint, as by OpenFS. The checkpoint may
// be closed once the model is loaded.
func NewModel(file *Checkpoint, options *ModelOptions) (*Model, error) {
	o := orDefaults(options)
	ptr, err := o.load(file, flag[C.uint32_t](o.NoRewrites, C.TW_MODEL_NO_REWRITES))
	if errors.Is(err, ErrUnsupported) {
		// A tw_error has room for only a few of the operators that libtw lacks.
		if lacks := o.lacks(file); len(lacks) > 0 {
			err = errorf(ErrUnsupported, "%q uses operators that libtw lacks:\n  %s", file.name, strings.Join(lacks, "\n  "))
		}
	}
	if err != nil {
		return nil, err
	}
	info := C.tw_model_describe(ptr)
	return &Model{inputs: portsOf(info.inputs, info.input_count), outputs: portsOf(info.outputs, info.output_count), ptr: ptr}, nil
}

func (o ModelOptions) load(file *Checkpoint, flags C.uint32_t) (*C.tw_model, error) {
	return create(func(f *frame, out **C.tw_model) C.tw_status {
		settings := C.tw_model_options{
			size:      C.sizeof_tw_model_options,
			kernel:    f.option("kernel", o.Kernel),
			quantize:  C.tw_dtype(o.Quantize),
			flags:     flags,
			max_bytes: C.uint64_t(o.MaxBytes),
		}
		if o.Weights != nil {
			settings.weights = f.checkpoint(o.Weights)
		}
		return C.tw_model_from_checkpoint(f.checkpoint(file), &settings, out, f.err)
	})
}

func (o ModelOptions) lacks(file *Checkpoint) (lines []string) {
	ptr, err := o.load(file, C.TW_MODEL_INSPECT)
	if err != nil {
		return nil
	}
	defer C.tw_model_free(ptr)
	info := C.tw_model_describe(ptr)
	for _, lack := range unsafe.Slice(info.lacks, info.lack_count) {
		lines = append(lines, C.GoString(lack.text))
	}
	return lines
}

// model keeps m open until the call returns.
func (f *frame) model(m *Model) *C.tw_model {
	if m != nil {
		m.mutex.RLock()
		f.onRelease(m.mutex.RUnlock)
	}
	if m == nil || m.ptr == nil {
		f.failf(ErrClosed, "the model is nil or closed")
	}
	return m.ptr
}

// Inputs describes the inputs that Run takes: those of the exported call, flattened in its order.
func (m *Model) Inputs() []Port { return clonePorts(m.inputs) }

// Outputs describes the tensors that Run returns: the exported results, flattened in their order.
func (m *Model) Outputs() []Port { return clonePorts(m.outputs) }

// Run runs the program, and returns a new tensor for each output. Close each when done.
//
// If ctx ends, the run stops before its next step, and the error is ctx.Err(). If a run fails after
// it has changed the model's state other than by appending to a cache, later runs fail until Reset.
func (m *Model) Run(ctx context.Context, inputs ...Operand) ([]*Tensor, error) {
	var outputs []*Tensor
	err := runUntilDone(ctx, func(f *frame, options *C.tw_run_options) C.tw_status {
		ptr := f.model(m)
		count := len(m.outputs)
		handles := inC(f, make([]*C.tw_tensor, count)...)
		f.check(C.tw_model_run(ptr, f.views(inputs, m.inputs), C.size_t(len(inputs)), handles, C.size_t(count), options, f.err))
		outputs = make([]*Tensor, count)
		for i, handle := range unsafe.Slice(handles, count) {
			outputs[i] = &Tensor{handle}
		}
		return C.TW_OK
	})
	return outputs, err
}

// RunInto is Run, into the caller's memory. Each output must have the right dtype and shape, be in C
// order, and overlap no input or other output.
func (m *Model) RunInto(ctx context.Context, inputs, outputs []Operand) error {
	return runUntilDone(ctx, func(f *frame, options *C.tw_run_options) C.tw_status {
		ptr := f.model(m)
		return C.tw_model_run_into(ptr, f.views(inputs, m.inputs), C.size_t(len(inputs)),
			f.views(outputs, m.outputs), C.size_t(len(outputs)), options, f.err)
	})
}

// views translates the operands for ports, and names the port of an operand that is at fault.
func (f *frame) views(operands []Operand, ports []Port) *C.tw_view {
	views := (*C.tw_view)(f.zeros(len(operands) * C.sizeof_tw_view))
	index := 0
	defer func() {
		if failure, ok := f.failure.(*kindError); ok && index < len(ports) {
			f.failure = errorf(failure.kind, "%q: %s", ports[index].Name, failure.message)
		}
	}()
	for ; index < len(operands); index++ {
		unsafe.Slice(views, len(operands))[index] = *f.view(operands[index])
	}
	return views
}

// runUntilDone is call, for a run whose options cancel it when ctx ends.
func runUntilDone(ctx context.Context, body func(f *frame, options *C.tw_run_options) C.tw_status) error {
	if ctx == nil {
		return errorf(ErrArgument, "the context is nil")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := call(func(f *frame) C.tw_status {
		options := C.tw_run_options{size: C.sizeof_tw_run_options}
		if done := ctx.Done(); done != nil {
			// The flag is Go's memory, since the goroutine may set it after the call has returned.
			cancel, returned := make([]int32, 1), make(chan struct{})
			options.cancel = (*C.int32_t)(lend(f, cancel))
			defer close(returned)
			go func() {
				select {
				case <-done:
					atomic.StoreInt32(&cancel[0], 1)
				case <-returned:
				}
			}()
		}
		return body(f, inC(f, options))
	})
	if errors.Is(err, context.Canceled) {
		return ctx.Err()
	}
	return err
}

// Clone returns a model that shares the weights, and has a copy of the state. It needs its own Close.
func (m *Model) Clone() (*Model, error) {
	ptr, err := create(func(f *frame, out **C.tw_model) C.tw_status { return C.tw_model_clone(f.model(m), out, f.err) })
	if err != nil {
		return nil, err
	}
	return &Model{inputs: m.inputs, outputs: m.outputs, ptr: ptr}, nil
}

// Reset gives the buffers that the program changes the values that they had at loading.
func (m *Model) Reset() error {
	return call(func(f *frame) C.tw_status { return C.tw_model_reset(f.model(m), f.err) })
}

// Close waits for the runs that have started, and frees the model. The error is always nil.
func (m *Model) Close() error {
	if m != nil {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		C.tw_model_free(m.ptr)
		m.ptr = nil
	}
	return nil
}
