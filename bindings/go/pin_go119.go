//go:build !go1.22

package tw

// A pinner stands in for runtime.Pinner, which came in Go 1.21, and accepts memory that is not Go's
// only from 1.22 on. The collectors of the earlier releases never move an object on the heap, so a
// reference from the heap is enough to keep an object in its place.
type pinner struct{ pinned []any }

func (p *pinner) Pin(pointer any) { p.pinned = append(p.pinned, pointer) }
func (p *pinner) Unpin()          { p.pinned = nil }
