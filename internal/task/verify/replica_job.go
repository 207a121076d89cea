package verify

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/work"
)

// listHeld is listKept for a replica. It takes one hold on each of the store's images, that of a tag if there is one, and
// reads only enough of them to fill a page and to show that another follows. A finding is named after the holder.
func listHeld(ctx context.Context, s *store.Store, order SnapshotOrder, result *SnapshotResult) (images []kept, _ error) {
	holdKeys := map[string]string{}
	for holdKey, err := range s.Backend().List(ctx, layout.HoldsPrefix) {
		if err != nil {
			return nil, err
		}
		id, holder, ok := layout.ParseHold(holdKey)
		if !ok {
			continue
		}
		if key := layout.Hash(id.ManifestMark())[:16]; key > order.After && (holdKeys[key] == "" || !strings.HasPrefix(holder, "snapshot/")) {
			holdKeys[key] = holdKey
		}
	}
	for _, key := range slices.Sorted(maps.Keys(holdKeys)) {
		hold, err := s.HoldAt(ctx, holdKeys[key])
		switch {
		case errors.Is(err, store.ErrNotFound): // it was released meanwhile
		case store.Lacks(err):
			_, holder, _ := layout.ParseHold(holdKeys[key])
			result.addFinding(cmp.Or(holder, key), work.Damaged, err)
		case err != nil:
			return nil, err
		default:
			images = append(images, kept{ref: hold.Reference, digest: hold.Digest, snapshot: Snapshot{Name: hold.Holder, Holder: hold.Holder}, key: key})
		}
		if len(images) > work.MaxVerifyImages {
			break
		}
	}
	return images, nil
}
