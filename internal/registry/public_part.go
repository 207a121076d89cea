package registry

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
)

// publicPart is the content of one repository that could be pulled from its source without credentials.
type publicPart struct {
	store.DigestSet
	// Tags maps each tag to the digests that public holds gave it.
	Tags map[string][]digest.Digest
}

// readPublicPart returns what the public holds of ref's repository keep.
func readPublicPart(ctx context.Context, s *store.Store, ref imageref.Ref) (publicPart, error) {
	holds, err := publicHolds(s.HoldsBeside(ctx, ref))
	if err != nil {
		return publicPart{}, err
	}
	part := publicPart{store.DigestSet{Manifests: map[digest.Digest]bool{}, Blobs: map[digest.Digest]bool{}}, map[string][]digest.Digest{}}
	for _, hold := range distinct.By(holds, store.Hold.Scope) {
		contents, err := s.Reach(ctx, hold)
		if err != nil && !store.Lacks(err) {
			return publicPart{}, err
		}
		for _, m := range contents.Manifests {
			part.Manifests[m.Digest] = true
		}
		for _, blob := range contents.Blobs {
			part.Blobs[blob.Digest] = true
		}
		for tag, d := range contents.Tags {
			part.Tags[tag] = append(part.Tags[tag], d)
		}
	}
	return part, nil
}

// publicRepositories returns the sorted names, as stored, of the repositories that have a public image.
func publicRepositories(ctx context.Context, s *store.Store) ([]string, error) {
	holds, err := publicHolds(s.Holds(ctx))
	var names []string
	for _, hold := range holds {
		names = append(names, layout.Repository(hold.Reference))
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// publicHolds takes the results of Store.Holds, and returns the public holds on public images. An image is public if
// its newest hold says so and none of its holds is damaged.
func publicHolds(holds []store.Hold, readErr error) ([]store.Hold, error) {
	damaged := store.DamagedHolds(readErr)
	if readErr != nil && len(damaged) == 0 {
		return nil, readErr
	}
	type image struct {
		repositoryHash string
		digest         digest.Digest
	}
	public := map[image]bool{}
	slices.SortStableFunc(holds, func(a, b store.Hold) int { return b.Time.Compare(a.Time) })
	for _, hold := range slices.Backward(holds) { // the newest comes last
		public[image{hold.ID().RepositoryHash, hold.Digest}] = hold.Public
	}
	for _, hold := range damaged {
		id, _, _ := layout.ParseHold(hold.Key)
		delete(public, image{id.RepositoryHash, id.Digest})
	}
	return slices.DeleteFunc(holds, func(hold store.Hold) bool {
		return !hold.Public || !public[image{hold.ID().RepositoryHash, hold.Digest}]
	}), nil
}
