//go:build !cgo

package tw

// Go has no directive that stops a build with a message, but a type error quotes its constant.
const _ int = "libtw needs cgo: set CGO_ENABLED=1, and install gcc"
