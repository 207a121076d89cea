package snapshots

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Stored is a snapshot with the raw bytes of its objects, so that a copy keeps fields that this version
// does not know.
type Stored struct {
	Images []Image

	snapshot Snapshot
	from     *store.Store
	// entries are in the order of writing: the parts, the record and the finished mark.
	entries []objects.Entry
}

// Load reads a finished snapshot for copying. If it is damaged, store.Lacks is true of the error.
func Load(ctx context.Context, from *store.Store, snapshot Snapshot) (*Stored, error) {
	stored := &Stored{snapshot: snapshot, from: from}
	for n := range snapshot.Parts {
		images, data, err := readPart(ctx, from.Backend(), snapshot, n)
		if err != nil {
			return nil, err
		}
		stored.Images = append(stored.Images, images...)
		stored.entries = append(stored.entries, objects.Entry{Key: layout.SnapshotPart(snapshot.Holder, n), Data: data})
	}
	key := layout.SnapshotRecord(snapshot.Holder)
	record, err := objects.Read(ctx, from.Backend(), key)
	if err != nil {
		return nil, err
	}
	stored.entries = append(stored.entries, objects.Entry{Key: key, Data: record}, snapshot.finishedMark())
	return stored, nil
}

// CopyTo writes the snapshot to a store that already has its holds, skipping the objects that are there.
// An archive that neither store has is only counted, since a restore does not need it.
func (s *Stored) CopyTo(ctx context.Context, to *store.Store) (missingArchives int, _ error) {
	for _, image := range s.Images {
		if image.Archive == "" {
			continue
		}
		if err := s.copyArchive(ctx, to, image.Archive); errors.Is(err, store.ErrNotFound) {
			missingArchives++
		} else if err != nil {
			return 0, err
		}
	}
	for _, entry := range s.entries {
		if err := objects.Ensure(ctx, to.Backend(), to.Backend().Put, entry); err != nil {
			return 0, err
		}
	}
	return missingArchives, nil
}

func (s *Stored) copyArchive(ctx context.Context, to *store.Store, key string) error {
	if err := s.snapshot.checkArchives(); err != nil {
		return err
	}
	if !fs.ValidPath(key) || path.Dir(key) != s.snapshot.Archives || !strings.HasSuffix(key, s.snapshot.archiveSuffix()) {
		return backend.Errorf(store.Damaged, "a part names the archive %q, which is not among the snapshot's own", key)
	}
	size, err := s.from.Backend().Size(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		_, err = to.Backend().Size(ctx, key)
		return err
	} else if err != nil {
		return err
	}
	return putStream(ctx, to.Backend(), key, size, func(w io.Writer) error {
		body, err := s.from.Backend().Get(ctx, key)
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = io.Copy(w, body)
		return err
	})
}

// CountUnfinished counts the snapshots that have parts but no record, which List leaves out.
func CountUnfinished(ctx context.Context, s *store.Store) (unfinished int, _ error) {
	keys, err := objects.Keys(ctx, s.Backend(), layout.SnapshotsPrefix, layout.IsSnapshotJSON)
	finished := map[string]bool{}
	for _, key := range keys {
		finished[path.Dir(key)] = finished[path.Dir(key)] || path.Base(key) == layout.SnapshotRecordFile
	}
	for _, done := range finished {
		if !done {
			unfinished++
		}
	}
	return unfinished, err
}
