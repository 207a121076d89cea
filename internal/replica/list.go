package replica

import (
	"context"
	"fmt"
	"path"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
)

// item is a hold or a snapshot as a listing shows it.
type item struct {
	// key is that of a hold, or the directory of a snapshot.
	key string
	// version changes when the item is written again. It is never 0.
	version uint64
	// records counts a snapshot's record and parts, and finished says that the record is among them.
	records  int
	finished bool
}

func (i item) id() ID { return ID(hash(i.key)) }

func versionOf(object backend.Object) uint64 {
	return hash(fmt.Sprintln(object.Key, object.Size, object.Modified.UnixNano(), object.Version))
}

func eachHold(ctx context.Context, s *store.Store, visit func(item)) error {
	for object, err := range s.Backend().Scan(ctx, layout.HoldsPrefix) {
		if err != nil {
			return err
		}
		if _, _, ok := layout.ParseHold(object.Key); ok {
			visit(item{key: object.Key, version: versionOf(object) | 1})
		}
	}
	return nil
}

// listSnapshots includes those that are unfinished or half deleted.
func listSnapshots(ctx context.Context, s *store.Store) (map[ID]item, error) {
	found := map[ID]item{}
	for object, err := range s.Backend().Scan(ctx, layout.SnapshotsPrefix) {
		if err != nil {
			return nil, err
		}
		if !layout.IsSnapshotJSON(object.Key) {
			continue
		}
		directory := item{key: path.Dir(object.Key) + "/"}
		seen := found[directory.id()]
		found[directory.id()] = item{
			key: directory.key, version: (seen.version ^ versionOf(object)) | 1, records: seen.records + 1,
			finished: seen.finished || path.Base(object.Key) == layout.SnapshotRecordFile,
		}
	}
	return found, nil
}
