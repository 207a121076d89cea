package work

import "github.com/imagevault/imagevault/internal/backend"

// Store is the location of an order's store.
type Store = backend.Location

// S3 is the location of a store in a bucket.
type S3 = backend.S3
