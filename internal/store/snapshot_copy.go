package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
)

// StoredSnapshot is a snapshot with its objects as they are stored, so that a copy keeps the fields
// that this program does not know.
type StoredSnapshot struct {
	Images []SnapshotImage

	snapshot Snapshot
	from     *Store
	// objects are in the order of writing: the parts, the record and the finished mark.
	objects []entry
}

// LoadSnapshot reads a finished snapshot. If it is damaged, Lacks is true of the error.
func LoadSnapshot(ctx context.Context, from *Store, snapshot Snapshot) (*StoredSnapshot, error) {
	stored := &StoredSnapshot{snapshot: snapshot, from: from}
	for n := range snapshot.Parts {
		images, data, err := readSnapshotPart(ctx, from.backend, snapshot, n)
		if err != nil {
			return nil, err
		}
		stored.Images = append(stored.Images, images...)
		stored.objects = append(stored.objects, entry{snapshot.partKey(n), data})
	}
	key := snapshot.prefix() + snapshotFile
	record, err := read(ctx, from.backend, key)
	if err != nil {
		return nil, err
	}
	stored.objects = append(stored.objects, entry{key, record}, snapshot.finishedMark())
	return stored, nil
}

// CopyTo makes the snapshot visible in a store that has its holds, and writes only what is missing there.
// A restore needs no archive, so those that neither store has are only counted.
func (s *StoredSnapshot) CopyTo(ctx context.Context, to *Store) (missingArchives int, _ error) {
	for _, image := range s.Images {
		if image.Archive == "" {
			continue
		}
		if err := s.copyArchive(ctx, to, image.Archive); errors.Is(err, ErrNotFound) {
			missingArchives++
		} else if err != nil {
			return 0, err
		}
	}
	for _, object := range s.objects {
		if err := to.ensure(ctx, object); err != nil {
			return 0, err
		}
	}
	return missingArchives, nil
}

func (s *StoredSnapshot) copyArchive(ctx context.Context, to *Store, key string) error {
	if err := s.snapshot.CheckArchives(); err != nil {
		return err
	}
	if !fs.ValidPath(key) || path.Dir(key) != s.snapshot.Archives || !strings.HasSuffix(key, s.snapshot.archiveSuffix()) {
		return failure(Damaged, "a part names the archive %q, which is not among the snapshot's own", key)
	}
	size, err := s.from.backend.Size(ctx, key)
	if errors.Is(err, ErrNotFound) {
		_, err = to.backend.Size(ctx, key)
		return err
	} else if err != nil {
		return err
	}
	return putStream(ctx, to.backend, key, size, func(w io.Writer) error {
		body, err := s.from.backend.Get(ctx, key)
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = io.Copy(w, body)
		return err
	})
}

// CountUnfinishedSnapshots counts those that have parts but no record, and so are not listed.
func CountUnfinishedSnapshots(ctx context.Context, s *Store) (unfinished int, _ error) {
	keys, err := s.keysWhere(ctx, snapshotsPrefix, snapshotKeyShape.MatchString)
	finished := map[string]bool{}
	for _, key := range keys {
		finished[path.Dir(key)] = finished[path.Dir(key)] || path.Base(key) == snapshotFile
	}
	for _, done := range finished {
		if !done {
			unfinished++
		}
	}
	return unfinished, err
}
