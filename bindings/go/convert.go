package tw

/*
#include "shim.h"

extern tw_status twgoRename(void *context, tw_str name, tw_str *mapped, tw_error *err);
*/
import "C"

import (
	"runtime/cgo"
	"strings"
	"unsafe"
)

// ConvertOptions are the optional parts of a conversion. Zero is the default for each.
type ConvertOptions struct {
	Format        string // as in SaveOptions
	FloatDType    DType  // as in SaveOptions
	MaxShardBytes uint64 // as in SaveOptions

	// A tensor is written if its name matches a pattern of Include, or that is empty, and none of
	// Exclude. A name matches a pattern that it contains, or that it fits as a shell pattern.
	Include, Exclude []string

	// Each of StripPrefixes is removed in turn from the names that start with it. Then Rename gives the
	// name to write.
	StripPrefixes []string
	Rename        MappingFunc

	// SkipUnreadable leaves out the tensors that can't be decoded, which are otherwise an error.
	SkipUnreadable bool
}

// A Report tells what Convert wrote.
type Report struct {
	Path    string   // of the file, or of the shards' index
	Tensors int      // how many were written
	Bytes   int64    // of their elements
	Shards  int      // 1 for a single file
	Notes   []string // a printable line for each thing that was changed or left out
}

// Convert writes the checkpoint as .pt, .safetensors or .npz, in bounded memory, as the command
// `tw convert` does. It replaces the checkpoint's own files only if the output holds all that they do,
// and otherwise returns an error that matches ErrArgument. options may be nil.
func (c *Checkpoint) Convert(path string, options *ConvertOptions) (*Report, error) {
	if err := c.checkOpen(); err != nil {
		return nil, err
	}
	if options == nil {
		options = &ConvertOptions{}
	}
	if strings.ContainsRune(path, 0) {
		return nil, errorf(ErrArgument, "the path %q holds a NUL", path)
	}
	var b builder
	defer b.free()
	settings := C.tw_convert_options{
		size:            C.sizeof_tw_convert_options,
		float_dtype:     C.tw_dtype(options.FloatDType),
		max_shard_bytes: C.uint64_t(options.MaxShardBytes),
		include:         b.texts(options.Include),
		exclude:         b.texts(options.Exclude),
		strip_prefixes:  b.texts(options.StripPrefixes),
	}
	if options.Format != "" {
		settings.format = b.text(options.Format).data
	}
	if options.SkipUnreadable {
		settings.flags = C.TW_CONVERT_SKIP_UNREADABLE
	}
	r := renamer{rename: options.Rename, memory: &b}
	if r.rename != nil {
		handle := cgo.NewHandle(&r)
		defer handle.Delete()
		settings.map_name = C.tw_map_name_fn(C.twgoRename)
		settings.context = b.zeros(unsafe.Sizeof(handle))
		*(*cgo.Handle)(settings.context) = handle
	}

	var report *C.tw_report
	var e C.tw_error
	err := check(C.tw_convert(c.ptr, b.text(path).data, &settings, &report, &e), &e)
	if r.panicked != nil {
		panic(r.panicked)
	}
	if err != nil {
		return nil, err
	}
	defer C.tw_report_free(report)
	result := &Report{
		Path:    C.GoString(report.path),
		Tensors: int(report.tensor_count),
		Bytes:   int64(report.byte_count),
		Shards:  int(report.shard_count),
	}
	for _, note := range unsafe.Slice(report.notes, report.note_count) {
		result.Notes = append(result.Notes, C.GoString(note))
	}
	return result, nil
}

func (b *builder) texts(texts []string) C.tw_strs {
	items := unsafe.Slice((*C.tw_str)(b.zeros(uintptr(len(texts)+1)*C.sizeof_tw_str)), len(texts)+1)
	for i, text := range texts {
		items[i] = b.text(text)
	}
	return C.tw_strs{items: &items[0], count: C.size_t(len(texts))}
}

// A renamer carries a MappingFunc into libtw, and its panic back out: a panic that unwound libtw's
// frames would leak what they hold.
type renamer struct {
	rename   MappingFunc
	memory   *builder
	panicked any
}

//export twgoRename
func twgoRename(context unsafe.Pointer, name C.tw_str, mapped *C.tw_str, _ *C.tw_error) (status C.tw_status) {
	r := (*cgo.Handle)(context).Value().(*renamer)
	status = C.TW_ERR_CALLBACK
	defer func() { r.panicked = recover() }()
	*mapped = r.memory.text(r.rename(goString(name)))
	return C.TW_OK
}
