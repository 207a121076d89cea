package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Usage is the bytes of the manifests and blobs that holds keep, attachments included.
type Usage struct {
	// Repository is empty in the total for the store.
	Repository string `json:"repository,omitempty"`
	// Images counts digests, however many tags and holders each has.
	Images int `json:"images"`
	// Stored counts each blob once. Saved is how much more it would be without deduplication.
	Stored int64 `json:"stored"`
	Saved  int64 `json:"saved"`
}

// blobSizes maps the digests of blobs and manifests to their sizes.
type blobSizes map[digest.Digest]int64

func (b blobSizes) add(contents Contents) {
	for _, m := range contents.Manifests {
		b[m.Digest] = int64(len(m.Body))
	}
	for _, blob := range contents.Blobs {
		b[blob.Digest] = blob.Size
	}
}

// Usage reads every hold and its manifests, but no layer. A blob that repositories share counts in
// each of them, and once in the total.
func (s *Store) Usage(ctx context.Context) (total Usage, repositories []Usage, _ error) {
	images, err := blobsOfImages(ctx, s)
	if err != nil {
		return Usage{}, nil, err
	}
	var all []blobSizes
	for _, repository := range slices.Sorted(maps.Keys(images)) {
		own := slices.Collect(maps.Values(images[repository]))
		all = append(all, own...)
		repositories = append(repositories, usageOf(repository, own))
	}
	return usageOf("", all), repositories, nil
}

// blobsOfImages returns the contents of every held image, by repository and then by the image's digest.
func blobsOfImages(ctx context.Context, s *Store) (map[string]map[digest.Digest]blobSizes, error) {
	holds, err := s.Holds(ctx)
	if err != nil {
		return nil, err
	}
	holds = distinct.By(holds, Hold.Scope)
	images := map[string]map[digest.Digest]blobSizes{}
	var mutex sync.Mutex
	return images, objects.Parallel(ctx, len(holds), func(ctx context.Context, i int) error {
		hold := holds[i]
		repository := hold.Reference.Repository()
		contents, err := s.Reach(ctx, hold)
		if err != nil {
			return fmt.Errorf("%s: %w", hold.Reference, err)
		}
		mutex.Lock()
		defer mutex.Unlock()
		if images[repository] == nil {
			images[repository] = map[digest.Digest]blobSizes{}
		}
		if images[repository][hold.Digest] == nil {
			images[repository][hold.Digest] = blobSizes{}
		}
		images[repository][hold.Digest].add(contents)
		return nil
	})
}

func usageOf(repository string, images []blobSizes) Usage {
	usage := Usage{Repository: repository, Images: len(images)}
	seen := map[digest.Digest]bool{}
	for _, blobs := range images {
		for d, size := range blobs {
			if seen[d] {
				usage.Saved += size
			} else {
				seen[d] = true
				usage.Stored += size
			}
		}
	}
	return usage
}
