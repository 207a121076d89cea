package store

import (
	"context"
	"errors"
	"time"

	"github.com/opencontainers/go-digest"
)

// A commit notice lists the manifests that a writer is about to link. Like a lease, it is emptied when
// the work is done. One that stays tells the leftovers of an interrupted export from a lost image.
const (
	commitNotices = leasesPrefix + "commit/"
	// commitLife is how long after its notice a commit may still write a link.
	commitLife = time.Hour
	// heldAgain cancels a release mark, which a writer may have no right to delete.
	heldAgain = "held again\n"
)

func (id imageID) commitNotice() string {
	return commitNotices + id.repositoryHash + "-" + id.referenceHash + "-" + digestName(id.digest)
}

// commitHold writes a hold's contents, and then has putHold write the hold. Around that, it keeps the
// records true that explain an image without a hold. It writes none of them for an image that is held.
func commitHold(ctx context.Context, s *Store, hold Hold, contents Contents, putHold func() error) error {
	id := hold.imageID()
	sizes, err := sizesOf(ctx, s.backend, append(id.marks(), id.commitNotice(), blobKey(hold.Digest)))
	if err != nil {
		return err
	}
	addsLink := true // a new manifest has no link to look for
	if _, stored := sizes[blobKey(hold.Digest)]; stored {
		if addsLink, err = lacksLink(ctx, s.backend, hold, contents); err != nil {
			return err
		}
	}
	if addsLink {
		if err := putCommitNotice(ctx, s, id, contents); err != nil {
			return err
		}
	}
	if err := s.putContents(ctx, hold.Reference, contents); err != nil {
		return err
	}
	if err := putHold(); err != nil {
		return err
	}
	// From here on, an absent hold is a loss. The image is held, so an interruption must not stop this.
	ctx = context.WithoutCancel(ctx)
	for _, mark := range id.marks() {
		if size, found := sizes[mark]; found && size == 0 {
			if err := s.put(ctx, mark, []byte(heldAgain)); err != nil {
				return err
			}
		}
	}
	if addsLink || sizes[id.commitNotice()] > 0 {
		return s.put(ctx, id.commitNotice(), nil)
	}
	return nil
}

// lacksLink reports whether the image's top manifest or its tag is still to be linked.
func lacksLink(ctx context.Context, backend Backend, hold Hold, contents Contents) (bool, error) {
	links := []string{revisionKey(hold.Reference, hold.Digest)}
	if hold.Reference.Digest == "" && contents.Tags[hold.Reference.Tag] != "" {
		links = append(links, tagHistoryKey(hold.Reference, hold.Digest))
	}
	found, err := sizesOf(ctx, backend, links)
	return len(found) < len(links), err
}

func putCommitNotice(ctx context.Context, s *Store, id imageID, contents Contents) error {
	var manifests []digest.Digest
	for _, m := range contents.Manifests {
		manifests = append(manifests, m.Digest)
	}
	data, err := encode(manifests)
	if err != nil {
		return err
	}
	return s.put(ctx, id.commitNotice(), data)
}

// sizesOf leaves out the keys that are missing.
func sizesOf(ctx context.Context, backend Backend, keys []string) (map[string]int64, error) {
	sizes, found := make([]int64, len(keys)), make([]bool, len(keys))
	err := inParallel(ctx, len(keys), func(ctx context.Context, i int) (err error) {
		if sizes[i], err = backend.Size(ctx, keys[i]); errors.Is(err, ErrNotFound) {
			return nil
		}
		found[i] = err == nil
		return err
	})
	byKey := map[string]int64{}
	for i, key := range keys {
		if found[i] {
			byKey[key] = sizes[i]
		}
	}
	return byKey, err
}
