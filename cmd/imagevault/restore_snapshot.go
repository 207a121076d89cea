package main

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
)

// findSnapshot takes a name, or else a holder, which no two snapshots share.
func findSnapshot(ctx context.Context, s *store.Store, name string) (store.Snapshot, error) {
	all, damage := s.Snapshots(ctx)
	if at := slices.IndexFunc(all, func(snapshot store.Snapshot) bool { return snapshot.Holder == name }); at >= 0 {
		return all[at], nil
	}
	if damage != nil { // it may be the one that is meant
		return store.Snapshot{}, fmt.Errorf("cannot tell which snapshot is named %q, so give its holder: %w", name, damage)
	}
	named := slices.DeleteFunc(all, func(snapshot store.Snapshot) bool { return snapshot.Name != name })
	switch len(named) {
	case 0:
		return store.Snapshot{}, fmt.Errorf("there is no snapshot %q: see imagevault list --snapshots", name)
	case 1:
		return named[0], nil
	}
	var candidates strings.Builder
	for _, snapshot := range named {
		fmt.Fprintf(&candidates, "\n  %s, taken %s", snapshot.Holder, snapshot.Time.Format(time.RFC3339))
	}
	return store.Snapshot{}, fmt.Errorf("%d snapshots are named %q; give --snapshot one of:%s", len(named), name, &candidates)
}

// selectSnapshot gives each tag its newest digest in the namespace, and names the others by digest.
func selectSnapshot(ctx context.Context, s *store.Store, name, namespace string, progress io.Writer) (selection, error) {
	snapshot, err := findSnapshot(ctx, s, name)
	if err != nil {
		return selection{}, err
	}
	images, err := s.SnapshotImages(ctx, snapshot)
	if err != nil {
		return selection{}, err
	}
	if snapshot.Missing > 0 {
		fmt.Fprintf(progress, "snapshot %s lacks %d of %d images, which could not be exported\n", snapshot.Name, snapshot.Missing, snapshot.Missing+snapshot.Images)
	}
	chosen := selection{pins: map[imageref.Ref]digest.Digest{}}
	for _, image := range images {
		ref := image.Reference
		switch {
		case namespace != "" && !slices.Contains(image.Namespaces, namespace):
			continue
		case chosen.pins[ref] == "":
			chosen.refs, chosen.pins[ref] = append(chosen.refs, ref), image.Digest
		case chosen.pins[ref] != image.Digest:
			chosen.refs = append(chosen.refs, ref.At(image.Digest))
		}
		chosen.refs = append(chosen.refs, image.Held()[1:]...)
	}
	if chosen.refs = firstOfEach(chosen.refs, imageref.Ref.String); len(chosen.refs) == 0 {
		return selection{}, fmt.Errorf("snapshot %s has no image from %s", snapshot.Name, cmp.Or(namespace, "any namespace"))
	}
	return chosen, nil
}
