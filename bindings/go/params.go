package tw

// #include <tw.h>
import "C"

import (
	"io/fs"
	"sort"
	"sync"
)

// A MappingFunc gives the name to use for a tensor that is being loaded.
type MappingFunc func(name string) string

// A PreProcessingFunc runs once at the end of each load.
type PreProcessingFunc[T Float] func(params *ParamsProvider[T]) error

// A ParamsProvider holds a model's parameters by name, as slices of Go memory in C order. A slice is
// the caller's to keep and to change, and Get gives the same slice again. A new name goes last, and a
// name whose slice is replaced keeps its place. Goroutines may share a provider, and it needs no closing.
type ParamsProvider[T Float] struct {
	mu            sync.RWMutex        // never held while a hook or a visitor runs
	byName        map[string]param[T] // not a tw_params, since C may not keep pointers to Go's memory
	stored        int                 // how many parameters have been stored so far
	nameMapping   MappingFunc
	preProcessing PreProcessingFunc[T]
	skip          func(name string, reason error)
	warnings      []string
}

type param[T Float] struct {
	name  string
	data  []T
	shape []int
	place int // in the order of iteration
}

// NewParamsProvider returns an empty provider.
func NewParamsProvider[T Float]() *ParamsProvider[T] { return &ParamsProvider[T]{} }

// WithNameMapping sets the function that renames each tensor at Load, and returns p.
func (p *ParamsProvider[T]) WithNameMapping(fn MappingFunc) *ParamsProvider[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nameMapping = fn
	return p
}

// WithPreProcessing sets the function that runs at the end of each Load, and returns p.
func (p *ParamsProvider[T]) WithPreProcessing(fn PreProcessingFunc[T]) *ParamsProvider[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.preProcessing = fn
	return p
}

// WithSkipping makes Load leave out the tensors that are unreadable or complex, and call fn for each.
// Load then also leaves out values that have no name in the file, and calls fn for those with an
// empty name. WithSkipping returns p.
func (p *ParamsProvider[T]) WithSkipping(fn func(name string, reason error)) *ParamsProvider[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.skip = fn
	return p
}

// Load converts every tensor of a checkpoint to T and merges them in, in file order. Tied weights get
// slices of their own. If a tensor can't be read or is complex, some values in the file have no name,
// or two tensors are mapped to one name, p is left as it was. After a load, show the user any Warnings.
func (p *ParamsProvider[T]) Load(filename string) error { return p.loadAndClose(Open(filename)) }

// LoadBytes is Load, from a checkpoint's bytes.
func (p *ParamsProvider[T]) LoadBytes(data []byte) error { return p.loadAndClose(OpenBytes(data)) }

// LoadFS is Load, from a file system such as an embed.FS.
func (p *ParamsProvider[T]) LoadFS(fsys fs.FS, name string) error {
	return p.loadAndClose(OpenFS(fsys, name))
}

func (p *ParamsProvider[T]) loadAndClose(c *Checkpoint, err error) error {
	if err != nil {
		return err
	}
	defer c.Close()
	return p.LoadCheckpoint(c)
}

// LoadCheckpoint is Load, from a checkpoint that is open. The checkpoint stays open.
func (p *ParamsProvider[T]) LoadCheckpoint(c *Checkpoint) error {
	p.mu.RLock()
	rename, preProcess, skip := p.nameMapping, p.preProcessing, p.skip
	p.mu.RUnlock()

	var loaded []param[T]
	h := &hooks{rename: rename, visit: func(name string, tensor *Tensor) error {
		data, err := Values[T](tensor)
		loaded = append(loaded, param[T]{name: name, data: data, shape: tensor.Shape()})
		return err
	}}
	if skip != nil {
		h.skip = func(name, reason string) { skip(name, whySkipped(c, name, reason)) }
	}
	warnings := c.Warnings()
	err := call(func(f *frame) C.tw_status {
		callbacks := f.callbacks(h)
		options := C.tw_load_options{
			size:     C.sizeof_tw_load_options,
			map_name: callbacks.mapName,
			skip:     callbacks.skip,
			context:  callbacks.context,
		}
		return C.tw_params_select(f.checkpoint(c), C.tw_dtype(dtypeOf[T]()), &options, callbacks.visit, f.err)
	})
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.store(loaded...)
	p.warnings = warnings
	p.mu.Unlock()
	if preProcess == nil {
		return nil
	}
	return preProcess(p)
}

// whySkipped returns the error that reading a skipped tensor gives, so that errors.Is can tell its
// kind. For values that have no name, it makes an error of libtw's reason.
func whySkipped(c *Checkpoint, name, reason string) error {
	if tensor, err := c.Tensor(name); err == nil {
		defer tensor.Close()
		if _, err := Values[float32](tensor); err != nil {
			return err
		}
	}
	return errorf(ErrUnsupported, "%q: %s", c.name, reason)
}

// Warnings returns the warnings of the checkpoint that was loaded last.
func (p *ParamsProvider[T]) Warnings() []string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return append([]string(nil), p.warnings...)
}

// store adds or replaces parameters. The caller holds the lock.
func (p *ParamsProvider[T]) store(entries ...param[T]) {
	if p.byName == nil {
		p.byName = make(map[string]param[T], len(entries))
	}
	for _, entry := range entries {
		entry.place = p.stored
		if old, ok := p.byName[entry.name]; ok {
			entry.place = old.place
		}
		p.byName[entry.name] = entry
		p.stored++
	}
}

func (p *ParamsProvider[T]) find(name string) (param[T], bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	entry, ok := p.byName[name]
	return entry, ok
}

// Get returns a parameter, or nil if there is none of that name.
func (p *ParamsProvider[T]) Get(name string) []T {
	entry, _ := p.find(name)
	return entry.data
}

// Shape returns a parameter's shape, or nil if there is none of that name.
func (p *ParamsProvider[T]) Shape(name string) []int {
	if entry, ok := p.find(name); ok {
		return append([]int{}, entry.shape...)
	}
	return nil
}

// Set stores data itself under name. No name mapping applies. If data replaces a parameter of the same
// length, it gets that parameter's shape. Otherwise it is a vector.
func (p *ParamsProvider[T]) Set(name string, data []T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	shape := []int{len(data)}
	if old, ok := p.byName[name]; ok && len(old.data) == len(data) {
		shape = old.shape
	}
	p.store(param[T]{name: name, data: data, shape: shape})
}

// SetShaped is Set, with the shape that data has in C order.
func (p *ParamsProvider[T]) SetShaped(name string, data []T, shape ...int) error {
	if err := ArrayOf(data, shape...).check(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.store(param[T]{name: name, data: data, shape: append([]int{}, shape...)})
	return nil
}

// Pop removes a parameter and returns it, or nil if there is none of that name.
func (p *ParamsProvider[T]) Pop(name string) []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := p.byName[name]
	delete(p.byName, name)
	return entry.data
}

// Delete removes a parameter, if there is one of that name.
func (p *ParamsProvider[T]) Delete(name string) { p.Pop(name) }

// Iterate calls fn on each parameter in order, and stops at its first error, which it returns. fn may
// change p: names added meanwhile are not visited, nor are those removed before their turn.
func (p *ParamsProvider[T]) Iterate(fn func(name string, data []T) error) error {
	if fn == nil {
		return errorf(ErrArgument, "the function to iterate with is nil")
	}
	p.mu.RLock()
	names := make([]string, 0, len(p.byName))
	for name := range p.byName {
		names = append(names, name)
	}
	sort.Slice(names, func(i, j int) bool { return p.byName[names[i]].place < p.byName[names[j]].place })
	p.mu.RUnlock()
	for _, name := range names {
		if entry, ok := p.find(name); ok {
			if err := fn(name, entry.data); err != nil {
				return err
			}
		}
	}
	return nil
}
