// Package snapshots reads and writes snapshots: lists of the images that a cluster used at one time.
//
// A snapshot is a holder of its own. Its holds are written first, then the parts that list the images,
// and last the record that makes it visible. It is deleted in the opposite order.
package snapshots

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Snapshot is the record of a snapshot.
type Snapshot struct {
	Name string `json:"name"`
	// Holder is the name on the snapshot's holds. Unlike Name, it is unique.
	Holder string    `json:"holder"`
	Time   time.Time `json:"time"`
	// Images counts the images in the snapshot, and Missing those that could not be exported.
	Images  int `json:"images"`
	Missing int `json:"missing"`
	Parts   int `json:"parts"`
	// Archives is the directory that has its tars, if any.
	Archives string `json:"archives,omitempty"`
	// Schedule names the ExportSchedule that took it, if any.
	Schedule string `json:"schedule,omitempty"`
	// Scope is nil in the snapshots of earlier versions.
	Scope *Scope `json:"scope,omitempty"`
	// MissingImages may be fewer than Missing counts.
	MissingImages []MissingImage `json:"missingImages,omitempty"`
}

// Cluster returns the name of the cluster from a holder of the form snapshot/CLUSTER/NAME/UID.
func (s Snapshot) Cluster() string {
	return strings.TrimPrefix(path.Dir(path.Dir(s.Holder)), "snapshot/")
}

// CompleteIn reports whether the snapshot is known to lack no image of a namespace or, if that is empty, none at all.
func (s Snapshot) CompleteIn(namespace string) bool {
	return s.Missing <= len(s.MissingImages) && !slices.ContainsFunc(s.MissingImages, func(image MissingImage) bool { return image.In(namespace) })
}

// Image is the digest that a reference resolved to in some namespaces. If a snapshot has several digests
// of one tag, the newest is listed first.
type Image struct {
	Reference imageref.Ref  `json:"reference"`
	Digest    digest.Digest `json:"digest"`
	Usage
	// Running is the digest that nodes reported for the tag, if the tag is not known to have pointed to it.
	// The snapshot holds it too.
	Running digest.Digest `json:"running,omitempty"`
	// Archive is the key of its tar, if it has one.
	Archive string `json:"archive,omitempty"`
}

// Held returns the references, by digest, that the snapshot holds for the image.
func (i Image) Held() []imageref.Ref {
	held := []imageref.Ref{i.Reference.At(i.Digest)}
	if i.Running.Validate() == nil {
		held = append(held, i.Reference.At(i.Running))
	}
	return held
}

func (s Snapshot) finishedMark() objects.Entry {
	return objects.Entry{Key: layout.SnapshotPrefix(s.Holder) + layout.SnapshotFinishedFile, Data: []byte(s.Holder)}
}

// PutPart writes the nth list of images. The snapshot must hold them already.
func PutPart(ctx context.Context, s *store.Store, snapshot Snapshot, n int, images []Image) error {
	return objects.PutJSON(ctx, s.Backend(), layout.SnapshotPart(snapshot.Holder, n), append([]Image{}, images...))
}

// Finish makes a snapshot visible, after checking that all of its parts exist. It fills in the counts,
// from the parts and the number of images that were desired.
func Finish(ctx context.Context, s *store.Store, snapshot Snapshot, desired int) error {
	images, err := Images(ctx, s, snapshot)
	if err != nil {
		return err
	}
	snapshot.Images = len(images)
	snapshot.Missing = desired - len(images)
	if err := objects.PutJSON(ctx, s.Backend(), layout.SnapshotRecord(snapshot.Holder), snapshot); err != nil {
		return err
	}
	mark := snapshot.finishedMark()
	return s.Backend().Put(ctx, mark.Key, mark.Data)
}

// Images returns the images of all of a snapshot's parts.
func Images(ctx context.Context, s *store.Store, snapshot Snapshot) (images []Image, _ error) {
	for n := range snapshot.Parts {
		part, err := ReadPart(ctx, s, snapshot, n)
		if err != nil {
			return nil, err
		}
		images = append(images, part...)
	}
	return images, nil
}

// ReadPart returns the images of a snapshot's nth part. If that is missing or invalid, the error's reason
// is store.Damaged.
func ReadPart(ctx context.Context, s *store.Store, snapshot Snapshot, n int) ([]Image, error) {
	part, _, err := readPart(ctx, s.Backend(), snapshot, n)
	return part, err
}

func readPart(ctx context.Context, b backend.Backend, snapshot Snapshot, n int) (part []Image, data []byte, err error) {
	if data, err = objects.Read(ctx, b, layout.SnapshotPart(snapshot.Holder, n)); err != nil && !store.Lacks(err) {
		return nil, nil, err
	}
	if json.Unmarshal(data, &part) != nil ||
		slices.ContainsFunc(part, func(i Image) bool { return i.Digest.Validate() != nil || i.Reference.Path == "" }) {
		return nil, nil, backend.Errorf(store.Damaged, "%s/%s, a part of snapshot %s, is missing or damaged", b, layout.SnapshotPart(snapshot.Holder, n), snapshot.Name)
	}
	return part, data, nil
}

// List returns the finished snapshots, oldest first. If some are damaged, it returns the others together
// with an error of the reason store.Damaged.
func List(ctx context.Context, s *store.Store) ([]Snapshot, error) {
	keys, err := objects.Keys(ctx, s.Backend(), layout.SnapshotsPrefix, func(key string) bool {
		return path.Base(key) == layout.SnapshotRecordFile && layout.IsSnapshotJSON(key)
	})
	if err != nil {
		return nil, err
	}
	snapshots, err := store.ReadRecords(ctx, keys, func(ctx context.Context, key string) (Snapshot, error) { return ReadRecord(ctx, s, key) })
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Holder, b.Holder)) })
	return snapshots, err
}

// ReadRecord reads and validates the snapshot record at key.
func ReadRecord(ctx context.Context, s *store.Store, key string) (snapshot Snapshot, _ error) {
	data, err := objects.Read(ctx, s.Backend(), key)
	if err != nil {
		return Snapshot{}, err
	}
	if json.Unmarshal(data, &snapshot) != nil || layout.SnapshotRecord(snapshot.Holder) != key {
		return Snapshot{}, backend.Errorf(store.Damaged, "%s/%s is not a valid snapshot", s.Backend(), key)
	}
	return snapshot, nil
}

// remove deletes a snapshot, finished or not, and its archives if snapshot.Archives is set. It leaves the
// holds.
func remove(ctx context.Context, s *store.Store, snapshot Snapshot) error {
	if err := removeArchives(ctx, s, snapshot); err != nil {
		return err
	}
	// In this order, an interruption leaves nothing that looks lost.
	for _, pattern := range []string{layout.SnapshotFinishedFile, layout.SnapshotRecordFile, layout.SnapshotPartFiles, layout.SnapshotReleaseFiles} {
		err := deleteMatching(ctx, s.Backend(), layout.SnapshotPrefix(snapshot.Holder), func(key string) bool {
			matches, _ := path.Match(pattern, path.Base(key))
			return matches
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Drop removes a snapshot and then releases its holds. In that order, a snapshot that is still listed
// can always be restored.
func Drop(ctx context.Context, s *store.Store, snapshot Snapshot) error {
	if err := remove(ctx, s, snapshot); err != nil {
		return err
	}
	return s.ReleaseHolder(ctx, snapshot.Holder)
}

// RemoveIfEmpty removes a holder's snapshot, if it has one, once the holder has no hold left.
func RemoveIfEmpty(ctx context.Context, s *store.Store, holder string) error {
	if exists, err := objects.Any(ctx, s.Backend(), layout.SnapshotPrefix(holder)); err != nil || !exists {
		return err
	}
	if held, err := s.HasHolds(ctx, holder); err != nil || held {
		return err
	}
	return remove(ctx, s, Snapshot{Holder: holder})
}

func deleteMatching(ctx context.Context, b backend.Backend, prefix string, match func(key string) bool) error {
	keys, err := objects.Keys(ctx, b, prefix, match)
	if err != nil {
		return err
	}
	return objects.Delete(ctx, b, keys)
}
