package tw

// #include <tw.h>
import "C"

import "unsafe"

// ConvertOptions are the optional parts of a conversion. Zero is the default for each.
type ConvertOptions struct {
	Format        string // as in SaveOptions
	FloatDType    DType  // as in SaveOptions
	MaxShardBytes uint64 // as in SaveOptions

	// A tensor is written if its name matches a pattern of Include, and no pattern of Exclude. An
	// empty Include selects every tensor. A name matches a pattern that it contains, or that it fits
	// as a shell pattern.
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
	o := orDefaults(options)
	report, err := create(func(f *frame, out **C.tw_report) C.tw_status {
		callbacks := f.callbacks(&hooks{rename: o.Rename})
		settings := C.tw_convert_options{
			size:           C.sizeof_tw_convert_options,
			flags:          flag[C.uint32_t](o.SkipUnreadable, C.TW_CONVERT_SKIP_UNREADABLE),
			include:        f.texts(o.Include),
			exclude:        f.texts(o.Exclude),
			strip_prefixes: f.texts(o.StripPrefixes),
			map_name:       callbacks.mapName,
			context:        callbacks.context,
		}
		settings.format, settings.float_dtype, settings.max_shard_bytes = f.output(o.Format, o.FloatDType, o.MaxShardBytes)
		return C.tw_convert(f.checkpoint(c), f.cString("path", path), &settings, out, f.err)
	})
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
