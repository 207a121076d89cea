package main

import (
	"os"
	"runtime/debug"
)

// heapLimit is the store's buffers, and room for everything else that an export needs.
const heapLimit = 120 << 20

// limitMemory makes the garbage collector run earlier. By default, Go would let garbage grow as large as
// the store's buffers. The limit is soft: an export that needs more gets it.
func limitMemory() { limitMemoryTo(heapLimit) }

func limitMemoryTo(bytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(bytes)
	}
}
