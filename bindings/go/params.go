package tw

import (
	"container/list"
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

// Load converts every tensor of a checkpoint to T and merges them in, in file order. Tied weights get
// slices of their own. If a tensor can't be read or is complex, or two are mapped to one name, p is
// left as it was.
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
	rename, preProcess := p.nameMapping, p.preProcessing
	p.mu.RUnlock()

	names := c.Names()
	loaded := make([]*param[T], len(names))
	source := make(map[string]string, len(names))
	for i, name := range names {
		mapped := name
		if rename != nil {
			mapped = rename(name)
		}
		if first, taken := source[mapped]; taken {
			return errorf(ErrArgument, "%q: the tensors %q and %q are both mapped to %q", c.name, first, name, mapped)
		}
		source[mapped] = name
		loaded[i] = &param[T]{name: mapped}
	}
	for i, name := range names {
		if err := loaded[i].fill(c, name); err != nil {
			return err
		}
	}
	p.merge(loaded...)
	if preProcess == nil {
		return nil
	}
	return preProcess(p)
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

// Set stores data itself under name, which is not mapped. Its shape is then that of a vector.
func (p *ParamsProvider[T]) Set(name string, data []T) {
	p.merge(&param[T]{name, data, []int{len(data)}})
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
