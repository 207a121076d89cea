package selection

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
)

// findSnapshot finds a snapshot by its holder, which is unique, or else by its name.
func findSnapshot(ctx context.Context, s *store.Store, name string) (snapshots.Snapshot, error) {
	all, damage := snapshots.List(ctx, s)
	if at := slices.IndexFunc(all, func(snapshot snapshots.Snapshot) bool { return snapshot.Holder == name }); at >= 0 {
		return all[at], nil
	}
	if damage != nil { // the damaged one may have this name
		return snapshots.Snapshot{}, fmt.Errorf("cannot tell which snapshot is named %q, so give its holder: %w", name, damage)
	}
	named := slices.DeleteFunc(all, func(snapshot snapshots.Snapshot) bool { return snapshot.Name != name })
	switch len(named) {
	case 0:
		return snapshots.Snapshot{}, fmt.Errorf("there is no snapshot %q: see imagevault list --snapshots", name)
	case 1:
		return named[0], nil
	}
	var candidates strings.Builder
	for _, snapshot := range named {
		fmt.Fprintf(&candidates, "\n  %s, taken %s", snapshot.Holder, snapshot.Time.Format(time.RFC3339))
	}
	return snapshots.Snapshot{}, fmt.Errorf("%d snapshots are named %q; give --snapshot one of:%s", len(named), name, &candidates)
}

// Snapshot selects the images of a snapshot, or only those of one namespace. It pins each tag to its
// newest digest, and selects the tag's other digests by digest. If the snapshot is incomplete, it writes a
// warning.
func Snapshot(ctx context.Context, s *store.Store, name, namespace string, warnings io.Writer) (Selection, error) {
	snapshot, err := findSnapshot(ctx, s, name)
	if err != nil {
		return Selection{}, err
	}
	images, err := snapshots.Images(ctx, s, snapshot)
	if err != nil {
		return Selection{}, err
	}
	if snapshot.Missing > 0 {
		fmt.Fprintf(warnings, "snapshot %s lacks %d of %d images, which could not be exported\n", snapshot.Name, snapshot.Missing, snapshot.Missing+snapshot.Images)
	}
	chosen := Selection{Pins: map[imageref.Ref]digest.Digest{}}
	for _, image := range images {
		ref := image.Reference
		switch {
		case namespace != "" && !slices.Contains(image.Namespaces, namespace):
			continue
		case chosen.Pins[ref] == "":
			chosen.Refs = append(chosen.Refs, ref)
			chosen.Pins[ref] = image.Digest
		case chosen.Pins[ref] != image.Digest:
			chosen.Refs = append(chosen.Refs, ref.At(image.Digest))
		}
		chosen.Refs = append(chosen.Refs, image.Held()[1:]...)
	}
	if chosen.Refs = Distinct(chosen.Refs); len(chosen.Refs) == 0 {
		return Selection{}, fmt.Errorf("snapshot %s has no image from %s", snapshot.Name, cmp.Or(namespace, "any namespace"))
	}
	return chosen, nil
}
