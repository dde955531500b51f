package tw

/*
#include <tw.h>

extern tw_status twgoMapName(void *context, tw_str name, tw_str *mapped, tw_error *err);
extern tw_status twgoSkip(void *context, tw_str name, char *reason, tw_error *err);
extern tw_status twgoVisit(void *context, tw_str name, tw_tensor *value, tw_error *err);
*/
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// hooks are the Go functions that libtw calls back during one call.
type hooks struct {
	rename MappingFunc
	skip   func(name, reason string)
	visit  func(name string, value *Tensor) error // value is borrowed, and must not be closed

	// A hook's error or panic waits here until libtw has returned. A panic that unwound libtw's stack
	// frames would leak what they hold.
	failure  error
	panicked any
}

// callbacks are hooks as libtw takes them. The callback of a nil hook is NULL.
type callbacks struct {
	context unsafe.Pointer
	mapName C.tw_map_name_fn
	skip    C.tw_skip_fn
	visit   C.tw_visit_fn
}

func (f *frame) callbacks(h *hooks) callbacks {
	f.hooks = h
	handle := cgo.NewHandle(f)
	f.onRelease(handle.Delete)
	c := callbacks{context: unsafe.Pointer(inC(f, handle))}
	if h.rename != nil {
		c.mapName = C.tw_map_name_fn(C.twgoMapName)
	}
	if h.skip != nil {
		c.skip = C.tw_skip_fn(C.twgoSkip)
	}
	if h.visit != nil {
		c.visit = C.tw_visit_fn(C.twgoVisit)
	}
	return c
}

func runHook(context unsafe.Pointer, hook func(f *frame)) (status C.tw_status) {
	f := (*cgo.Handle)(context).Value().(*frame)
	status = C.TW_ERR_CALLBACK
	defer func() { f.hooks.panicked = recover() }()
	hook(f)
	if f.hooks.failure == nil {
		status = C.TW_OK
	}
	return status
}

//export twgoMapName
func twgoMapName(context unsafe.Pointer, name C.tw_str, mapped *C.tw_str, _ *C.tw_error) C.tw_status {
	return runHook(context, func(f *frame) { *mapped = f.text(f.hooks.rename(goString(name))) })
}

//export twgoSkip
func twgoSkip(context unsafe.Pointer, name C.tw_str, reason *C.char, _ *C.tw_error) C.tw_status {
	return runHook(context, func(f *frame) { f.hooks.skip(goString(name), C.GoString(reason)) })
}

//export twgoVisit
func twgoVisit(context unsafe.Pointer, name C.tw_str, value *C.tw_tensor, _ *C.tw_error) C.tw_status {
	return runHook(context, func(f *frame) { f.hooks.failure = f.hooks.visit(goString(name), &Tensor{value}) })
}
