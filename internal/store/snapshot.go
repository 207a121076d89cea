package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

const (
	snapshotsPrefix = "imagevault/snapshots/"
	snapshotFile    = "snapshot.json"
	// finishedFile follows the record, and tells a snapshot that has lost it from an unfinished one.
	finishedFile = "finished"
	// releaseFiles starts the names of empty objects, one for each hold that the snapshot gave up.
	releaseFiles = "released-"
)

// Snapshot says what a cluster referred to at one time. It is written after its holds and its parts.
type Snapshot struct {
	Name string `json:"name"`
	// Holder is unique to the snapshot, and holds its images.
	Holder string    `json:"holder"`
	Time   time.Time `json:"time"`
	// Images counts those that it has, and Missing those that could not be exported.
	Images  int `json:"images"`
	Missing int `json:"missing"`
	Parts   int `json:"parts"`
	// Archives is the directory that has its tars, if any.
	Archives string `json:"archives,omitempty"`
}

// SnapshotImage is what a reference meant in some namespaces. Of a tag's digests, the newest comes first.
type SnapshotImage struct {
	Reference  imageref.Ref  `json:"reference"`
	Digest     digest.Digest `json:"digest"`
	Namespaces []string      `json:"namespaces,omitempty"`
	// Running is what nodes reported for the tag, if that is not a digest that the tag is known to have had. It is held too.
	Running digest.Digest `json:"running,omitempty"`
	// Archive is the key of its tar, if it has one.
	Archive string `json:"archive,omitempty"`
}

// Held lists what the snapshot holds for the image, by digest.
func (i SnapshotImage) Held() []imageref.Ref {
	held := []imageref.Ref{i.Reference.At(i.Digest)}
	if i.Running.Validate() == nil {
		held = append(held, i.Reference.At(i.Running))
	}
	return held
}

func (s Snapshot) prefix() string       { return snapshotsPrefix + shortHash(s.Holder) + "/" }
func (s Snapshot) partKey(n int) string { return fmt.Sprintf("%spart-%d.json", s.prefix(), n) }

func (s Snapshot) finishedMark() entry { return entry{s.prefix() + finishedFile, []byte(s.Holder)} }

func (s Snapshot) releaseKey(id imageID) string {
	return s.prefix() + releaseFiles + id.repositoryHash + "-" + digestName(id.digest)
}

// PutSnapshotPart lists images that the snapshot holds already.
func (s *Store) PutSnapshotPart(ctx context.Context, snapshot Snapshot, n int, images []SnapshotImage) error {
	return putJSON(ctx, s.backend, snapshot.partKey(n), append([]SnapshotImage{}, images...))
}

// FinishSnapshot makes a snapshot visible, if all its parts are there. It counts the images itself.
func (s *Store) FinishSnapshot(ctx context.Context, snapshot Snapshot, desired int) error {
	images, err := s.SnapshotImages(ctx, snapshot)
	if err != nil {
		return err
	}
	snapshot.Images, snapshot.Missing = len(images), desired-len(images)
	if err := putJSON(ctx, s.backend, snapshot.prefix()+snapshotFile, snapshot); err != nil {
		return err
	}
	mark := snapshot.finishedMark()
	return s.backend.Put(ctx, mark.key, mark.data)
}

// SnapshotImages reads a snapshot's parts.
func (s *Store) SnapshotImages(ctx context.Context, snapshot Snapshot) (images []SnapshotImage, _ error) {
	for n := range snapshot.Parts {
		part, _, err := readSnapshotPart(ctx, s.backend, snapshot, n)
		if err != nil {
			return nil, err
		}
		images = append(images, part...)
	}
	return images, nil
}

func readSnapshotPart(ctx context.Context, backend Backend, snapshot Snapshot, n int) (part []SnapshotImage, data []byte, err error) {
	if data, err = read(ctx, backend, snapshot.partKey(n)); err != nil && !Lacks(err) {
		return nil, nil, err
	}
	if json.Unmarshal(data, &part) != nil ||
		slices.ContainsFunc(part, func(i SnapshotImage) bool { return i.Digest.Validate() != nil || i.Reference.Path == "" }) {
		return nil, nil, failure(Damaged, "%s/%s, a part of snapshot %s, is missing or damaged", backend, snapshot.partKey(n), snapshot.Name)
	}
	return part, data, nil
}

// Snapshots lists the finished snapshots, oldest first. If some are damaged, it returns the others
// together with an error of the reason Damaged.
func (s *Store) Snapshots(ctx context.Context) ([]Snapshot, error) {
	keys, err := s.keysWhere(ctx, snapshotsPrefix, func(key string) bool { return path.Base(key) == snapshotFile && snapshotKeyShape.MatchString(key) })
	if err != nil {
		return nil, err
	}
	snapshots, err := readEach(ctx, keys, s.readSnapshot)
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Holder, b.Holder)) })
	return snapshots, err
}

func (s *Store) readSnapshot(ctx context.Context, key string) (snapshot Snapshot, _ error) {
	data, err := read(ctx, s.backend, key)
	if err != nil {
		return Snapshot{}, err
	}
	if json.Unmarshal(data, &snapshot) != nil || snapshot.prefix()+snapshotFile != key {
		return Snapshot{}, failure(Damaged, "%s/%s is not a valid snapshot", s.backend, key)
	}
	return snapshot, nil
}

// RemoveSnapshot deletes a holder's snapshot, finished or not, and its archives if their directory is
// given. It leaves the holds.
func (s *Store) RemoveSnapshot(ctx context.Context, snapshot Snapshot) error {
	if err := s.removeArchives(ctx, snapshot); err != nil {
		return err
	}
	// In this order, an interruption leaves nothing that looks lost.
	for _, pattern := range []string{finishedFile, snapshotFile, "part-*.json", releaseFiles + "*"} {
		err := s.deleteWhere(ctx, snapshot.prefix(), func(key string) bool {
			matches, _ := path.Match(pattern, path.Base(key))
			return matches
		})
		if err != nil {
			return err
		}
	}
	return nil
}
