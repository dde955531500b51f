package tw

// #include "shim.h"
import "C"

import (
	"math/big"
	"reflect"
	"sort"
	"strings"
	"unsafe"
)

// An Entry is one key and value of a Dict.
type Entry struct {
	Key   any
	Value any
}

// A Dict is saved as a Python dict, in this order.
type Dict []Entry

// A Tuple is saved as a Python tuple, where any other slice is a list.
type Tuple []any

// SaveOptions are the optional parts of a save. Zero is the default for each.
type SaveOptions struct {
	Format   string            // "torch-zip", "safetensors" or "npz"; by default the extension tells
	Metadata map[string]string // which only safetensors can hold

	// FloatDType is the dtype to convert floating-point tensors to. A counter, such as Adam's step, is
	// not narrowed, and a value outside the dtype's range is an error that matches ErrDType.
	FloatDType DType

	// MaxShardBytes splits a flat dict of tensors that is larger than this into shards with an index,
	// named as transformers names them.
	MaxShardBytes uint64
}

// Save writes value as .pt, .safetensors or .npz. After a failure or a kill, the path holds the old
// model or the new one, whole, and the old one may be open. options may be nil.
//
// The last two formats hold a Dict, or a map, of operands with string keys. A .pt also holds nested
// Dicts, maps with string keys (sorted), Tuples, slices, nil, bools, numbers, *big.Ints, strings and
// []byte. An Array is copied first, and a *Tensor is not.
func Save(path string, value any, options *SaveOptions) error {
	if options == nil {
		options = &SaveOptions{}
	}
	if strings.ContainsRune(path, 0) {
		return errorf(ErrArgument, "the path %q holds a NUL", path)
	}
	var b builder
	defer b.free()
	settings := C.tw_save_options{
		size:            C.sizeof_tw_save_options,
		float_dtype:     C.tw_dtype(options.FloatDType),
		max_shard_bytes: C.uint64_t(options.MaxShardBytes),
	}
	if options.Format != "" {
		settings.format = b.text(options.Format).data
	}
	root, err := b.node(value, 0)
	if err == nil && options.Metadata != nil {
		settings.metadata, err = b.node(options.Metadata, 0)
	}
	if err != nil {
		return err
	}
	var e C.tw_error
	return check(C.tw_save_value(b.text(path).data, root, &settings, &e), &e)
}

// builder makes tw_values in C memory.
type builder struct {
	blocks []unsafe.Pointer
	copies []*Tensor
}

func (b *builder) free() {
	for _, block := range b.blocks {
		C.free(block)
	}
	for _, tensor := range b.copies {
		tensor.Close()
	}
}

func (b *builder) zeros(size uintptr) unsafe.Pointer {
	block := C.CBytes(make([]byte, size+1))
	b.blocks = append(b.blocks, block)
	return block
}

func (b *builder) text(text string) C.tw_str {
	chars := C.CString(text)
	b.blocks = append(b.blocks, unsafe.Pointer(chars))
	return C.tw_str{data: chars, size: C.size_t(len(text))}
}

func (b *builder) node(value any, depth int) (*C.tw_value, error) {
	const maxDepth = 500 // which also ends a cycle
	if depth > maxDepth {
		return nil, errorf(ErrUnsupported, "the value is nested deeper than %d, or contains itself", maxDepth)
	}
	node := (*C.tw_value)(b.zeros(C.sizeof_tw_value))
	members, err := b.fill(node, value)
	items := unsafe.Slice((**C.tw_value)(b.zeros(uintptr(len(members))*unsafe.Sizeof(node))), len(members))
	for i := 0; i < len(members) && err == nil; i++ {
		items[i], err = b.node(members[i], depth+1)
		node.items, node.count = &items[0], C.size_t(len(items))
	}
	return node, err
}

// fill sets all but the items, whose values it returns.
func (b *builder) fill(node *C.tw_value, value any) (members []any, err error) {
	reflected := reflect.ValueOf(value)
	switch v := value.(type) {
	case nil:
		return nil, nil
	case Operand:
		node.kind = C.TW_VALUE_TENSOR
		node.tensor, err = b.tensor(v)
		return nil, err
	case *big.Int:
		node.kind, node.text = C.TW_VALUE_BIG_INT, b.text(v.String())
		return nil, nil
	case []byte:
		node.kind, node.text = C.TW_VALUE_BYTES, b.text(string(v))
		return nil, nil
	case Tuple:
		node.kind = C.TW_VALUE_TUPLE
		return v, nil
	case Dict:
		node.kind = C.TW_VALUE_DICT
		for _, entry := range v {
			members = append(members, entry.Key, entry.Value)
		}
		return members, nil
	}
	switch kind := reflected.Kind(); {
	case kind == reflect.Bool:
		if node.kind = C.TW_VALUE_BOOL; reflected.Bool() {
			node.integer = 1
		}
	case reflected.CanInt():
		node.kind, node.integer = C.TW_VALUE_INT, C.int64_t(reflected.Int())
	case reflected.CanUint():
		return b.fill(node, new(big.Int).SetUint64(reflected.Uint()))
	case reflected.CanFloat():
		node.kind, node.real = C.TW_VALUE_FLOAT, C.double(reflected.Float())
	case kind == reflect.String:
		node.kind, node.text = C.TW_VALUE_STRING, b.text(reflected.String())
	case kind == reflect.Slice:
		node.kind = C.TW_VALUE_LIST
		for i := 0; i < reflected.Len(); i++ {
			members = append(members, reflected.Index(i).Interface())
		}
	case kind == reflect.Map && reflected.Type().Key().Kind() == reflect.String:
		node.kind = C.TW_VALUE_DICT
		keys := reflected.MapKeys()
		sort.Slice(keys, func(i, j int) bool { return keys[i].String() < keys[j].String() })
		for _, key := range keys {
			members = append(members, key.String(), reflected.MapIndex(key).Interface())
		}
	default:
		err = errorf(ErrUnsupported, "no format can hold a %T", value)
	}
	return members, err
}

func (b *builder) tensor(source Operand) (*C.tw_tensor, error) {
	var x [1]operand
	if err := resolveAll(x[:], 1, source); err != nil || x[0].tensor != nil {
		return x[0].tensor, err
	}
	copied, err := NewTensor(source) // C may not keep a pointer to Go's memory
	if err != nil {
		return nil, err
	}
	b.copies = append(b.copies, copied)
	return copied.ptr, nil
}
