package work

import "github.com/imagevault/imagevault/internal/backend"

// Store and S3 are the location of an order's store.
type (
	Store = backend.Location
	S3    = backend.S3
)
