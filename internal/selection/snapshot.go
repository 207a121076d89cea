package selection

import (
	"cmp"
	"context"
	"errors"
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

// SnapshotQuery chooses a snapshot by its name or holder, or else by time.
type SnapshotQuery struct {
	Name string
	At   time.Time
	// Namespace, if set, narrows the snapshot.
	Namespace string
}

// Given reports whether the query asks for a snapshot.
func (q SnapshotQuery) Given() bool { return q.Name != "" || !q.At.IsZero() }

// SnapshotContents is a snapshot with its images.
type SnapshotContents struct {
	snapshots.Snapshot
	Contents []snapshots.Image `json:"contents"`

	// hasUnnamedGaps is true if MissingImages was not the whole list, even before it was narrowed.
	hasUnnamedGaps bool
}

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
	return snapshots.Snapshot{}, fmt.Errorf("%d snapshots are named %q; give --snapshot one of:%s", len(named), name, describeAll(named))
}

// describe starts with the holder, which is what --snapshot takes.
func describe(snapshot snapshots.Snapshot) string {
	text := fmt.Sprintf("%s, taken %s", snapshot.Holder, snapshot.Time.Format(time.RFC3339))
	if snapshot.Scope != nil {
		text += " of " + snapshot.Scope.String()
	}
	if snapshot.Missing > 0 {
		text += fmt.Sprintf(", which lacks %d of %d images", snapshot.Missing, snapshot.Missing+snapshot.Images)
	}
	return text
}

func describeAll(all []snapshots.Snapshot) string {
	var lines strings.Builder
	for _, snapshot := range all {
		lines.WriteString("\n  " + describe(snapshot))
	}
	return lines.String()
}

// ReadSnapshot returns the snapshot that a query means, narrowed to its namespace. It writes a warning if that
// part of the snapshot is incomplete.
func ReadSnapshot(ctx context.Context, s *store.Store, q SnapshotQuery, warnings io.Writer) (read SnapshotContents, err error) {
	if q.Name != "" {
		read.Snapshot, err = findSnapshot(ctx, s, q.Name)
	} else {
		read.Snapshot, err = snapshotAt(ctx, s, q, warnings)
	}
	if err != nil {
		return SnapshotContents{}, err
	}
	if read.Contents, err = snapshots.Images(ctx, s, read.Snapshot); err != nil {
		return SnapshotContents{}, err
	}
	if !read.CompleteIn(q.Namespace) {
		fmt.Fprintf(warnings, "snapshot %s lacks %d of %d images, which could not be exported\n", read.Name, read.Missing, read.Missing+read.Images)
	}
	read.hasUnnamedGaps = read.Missing > len(read.MissingImages)
	if q.Namespace != "" {
		read.narrow(q.Namespace)
	}
	for _, image := range read.MissingImages {
		fmt.Fprintf(warnings, "it lacks %q (%s)\n", image.Reference, image.Reason)
	}
	if len(read.Contents)+len(read.MissingImages) == 0 {
		return SnapshotContents{}, read.noImage(q.Namespace)
	}
	return read, nil
}

func (c *SnapshotContents) narrow(namespace string) {
	narrow := func(usage *snapshots.Usage) {
		usage.Namespaces = []string{namespace}
		usage.Workloads = slices.DeleteFunc(usage.Workloads, func(w snapshots.Workload) bool { return w.Namespace != namespace })
	}
	c.Contents = slices.DeleteFunc(c.Contents, func(image snapshots.Image) bool { return !image.In(namespace) })
	for i := range c.Contents {
		narrow(&c.Contents[i].Usage)
	}
	c.MissingImages = slices.DeleteFunc(c.MissingImages, func(image snapshots.MissingImage) bool { return !image.In(namespace) })
	for i := range c.MissingImages {
		narrow(&c.MissingImages[i].Usage)
	}
}

func (c *SnapshotContents) noImage(namespace string) error {
	return fmt.Errorf("snapshot %s has no image from %s", c.Name, cmp.Or(namespace, "any namespace"))
}

// checkRunning returns an error unless the snapshot is known to have every image that was running.
func (c *SnapshotContents) checkRunning() error {
	var lacks []error
	for _, image := range c.MissingImages {
		if slices.ContainsFunc(image.Workloads, func(w snapshots.Workload) bool { return w.Running }) {
			lacks = append(lacks, fmt.Errorf("%q was running, but snapshot %s lacks it", image.Reference, c.Name))
		}
	}
	if c.hasUnnamedGaps {
		lacks = append(lacks, fmt.Errorf("snapshot %s lacks images that it does not name, which may have been running", c.Name))
	}
	return errors.Join(lacks...)
}

// Snapshot selects the images that ReadSnapshot returns. It pins each tag to its newest digest, and selects the
// tag's other digests by digest.
func Snapshot(ctx context.Context, s *store.Store, q SnapshotQuery, warnings io.Writer) (Selection, error) {
	snapshot, err := ReadSnapshot(ctx, s, q, warnings)
	if err != nil {
		return Selection{}, err
	}
	chosen := Selection{Pins: map[imageref.Ref]digest.Digest{}}
	if q.Name == "" { // a time asks for what ran, and a name only for what the snapshot has
		chosen.Damage = snapshot.checkRunning()
	}
	for _, image := range snapshot.Contents {
		ref := image.Reference
		switch {
		case chosen.Pins[ref] == "":
			chosen.Refs = append(chosen.Refs, ref)
			chosen.Pins[ref] = image.Digest
		case chosen.Pins[ref] != image.Digest:
			chosen.Refs = append(chosen.Refs, ref.At(image.Digest))
		}
		chosen.Refs = append(chosen.Refs, image.Held()[1:]...)
	}
	if chosen.Refs = Distinct(chosen.Refs); len(chosen.Refs) == 0 {
		return Selection{}, snapshot.noImage(q.Namespace)
	}
	return chosen, nil
}
