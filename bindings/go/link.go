package tw

// A checkout links the libtw that pkg-config names. The module of a release replaces this file.
//
// Go's build cache ignores what pkg-config prints. It does notice this folder's link to tw.h, which
// holds the version, so no program keeps the library of an earlier release. It also notices the
// macro that tells the static build from the shared one.

/*
#cgo !tw_static pkg-config: tw
#cgo tw_static pkg-config: tw-static
#cgo tw_static CFLAGS: -DTW_GO_STATIC
*/
import "C"
