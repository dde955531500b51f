package tw

// #include "shim.h"
import "C"

import (
	"container/list"
	"errors"
	"io/fs"
	"sync"
)

// A MappingFunc gives the name to use for a tensor that is being loaded.
type MappingFunc func(name string) string

// A PreProcessingFunc runs once at the end of each load.
type PreProcessingFunc[T Float] func(params *ParamsProvider[T]) error

// A ParamsProvider holds a model's parameters by name, as slices of Go memory in C order. A slice is
// the caller's to keep and to change, and Get gives the same one again. A new name goes last, and a
// replaced one keeps its place. Goroutines may share it, and it needs no closing.
type ParamsProvider[T Float] struct {
	mu            sync.RWMutex // never held while a hook or a visitor runs
	order         list.List    // of *param[T]
	byName        map[string]*list.Element
	nameMapping   MappingFunc
	preProcessing PreProcessingFunc[T]
	skip          func(name string, reason error)
	warnings      []string
}

type param[T Float] struct {
	name  string
	data  []T
	shape []int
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

// WithSkipping makes Load leave out the tensors that can't be decoded or are complex, and tell fn of
// each. It also lets Load go on when some values in the file have no name, and tells fn of those with
// an empty name. It returns p.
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

// LoadCheckpoint is Load, from a checkpoint that is open, and stays so.
func (p *ParamsProvider[T]) LoadCheckpoint(c *Checkpoint) error {
	if err := c.checkOpen(); err != nil {
		return err
	}
	p.mu.RLock()
	rename, preProcess, skip := p.nameMapping, p.preProcessing, p.skip
	p.mu.RUnlock()

	var e C.tw_error
	if skip == nil {
		if err := check(C.tw_checkpoint_check_whole(c.ptr, &e), &e); err != nil {
			return err
		}
	}
	if err := check(C.tw_checkpoint_check_expansion(c.ptr, C.tw_dtype(dtypeOf[T]()), &e), &e); err != nil {
		return err
	}
	warnings := c.Warnings()
	for i, warning := range warnings {
		switch C.tw_checkpoint_warning_kind(c.ptr, C.size_t(i)) {
		case C.TW_WARNING_LOSS, C.TW_WARNING_UNNAMED:
			skip("", errorf(ErrUnsupported, "%q: %s", c.name, warning))
		}
	}

	unreadable := c.Unreadable()
	var loaded []*param[T]
	source := map[string]string{}
	for _, name := range c.Names() {
		entry := &param[T]{name: name}
		if err := entry.fill(c, name); err != nil {
			if _, known := unreadable[name]; skip == nil || !(known || errors.Is(err, ErrDType)) {
				return err
			}
			skip(name, err)
			continue
		}
		if rename != nil {
			entry.name = rename(name)
		}
		if first, taken := source[entry.name]; taken {
			return errorf(ErrArgument, "%q: the tensors %q and %q are both mapped to %q", c.name, first, name, entry.name)
		}
		source[entry.name] = name
		loaded = append(loaded, entry)
	}
	p.merge(loaded...)
	p.mu.Lock()
	p.warnings = warnings
	p.mu.Unlock()
	if preProcess == nil {
		return nil
	}
	return preProcess(p)
}

// Warnings returns the warnings of the checkpoint that was loaded last.
func (p *ParamsProvider[T]) Warnings() []string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return append([]string(nil), p.warnings...)
}

func (entry *param[T]) fill(c *Checkpoint, name string) error {
	tensor, err := c.Tensor(name)
	if err != nil {
		return err
	}
	defer tensor.Close()
	entry.shape = tensor.Shape()
	entry.data, err = Values[T](tensor)
	return err
}

func (p *ParamsProvider[T]) merge(entries ...*param[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName == nil {
		p.byName = make(map[string]*list.Element, len(entries))
	}
	for _, entry := range entries {
		if place, ok := p.byName[entry.name]; ok {
			place.Value = entry
		} else {
			p.byName[entry.name] = p.order.PushBack(entry)
		}
	}
}

// find returns the zero param for an unknown name.
func (p *ParamsProvider[T]) find(name string) (param[T], bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if place, ok := p.byName[name]; ok {
		return *place.Value.(*param[T]), true
	}
	return param[T]{}, false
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

// Set stores data itself under name, which is not mapped. It keeps the shape of a parameter of the same
// length that it replaces, and is else a vector.
func (p *ParamsProvider[T]) Set(name string, data []T) {
	shape := []int{len(data)}
	if old, ok := p.find(name); ok && len(old.data) == len(data) {
		shape = old.shape
	}
	p.merge(&param[T]{name, data, shape})
}

// SetShaped is Set, with the shape that data has in C order.
func (p *ParamsProvider[T]) SetShaped(name string, data []T, shape ...int) error {
	if _, err := ArrayOf(data, shape...).resolve(); err != nil {
		return err
	}
	p.merge(&param[T]{name, data, append([]int{}, shape...)})
	return nil
}

// Pop removes a parameter and returns it, or nil if there is none of that name.
func (p *ParamsProvider[T]) Pop(name string) []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	place, ok := p.byName[name]
	if !ok {
		return nil
	}
	delete(p.byName, name)
	return p.order.Remove(place).(*param[T]).data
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
	for place := p.order.Front(); place != nil; place = place.Next() {
		names = append(names, place.Value.(*param[T]).name)
	}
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
