//go:build go1.22

package tw

import "runtime"

type pinner = runtime.Pinner
