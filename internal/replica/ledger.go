package replica

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
)

// ID stands for a hold or a snapshot. A store can have a million holds, whose keys would not fit into a Job's memory.
type ID uint64

// HoldID returns the ID of the hold with this key.
func HoldID(key string) ID { return ID(hash(key)) }

// SnapshotID returns the ID of a holder's snapshot.
func SnapshotID(holder string) ID { return ID(hash(layout.SnapshotPrefix(holder))) }

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// ledger is a replica's record of what it has from its source. Losing it costs one pass that looks at everything, and
// keeps for good what the source no longer holds.
type ledger struct {
	// Source is the identity of the store that the rest is about.
	Source string `json:"source"`
	// Copied has the version that each hold and snapshot had in the source when it was copied, or 0 if it must be
	// copied again.
	Copied map[ID]uint64 `json:"copied"`
	// Gone has the time at which a pass first missed one of those in the source.
	Gone map[ID]time.Time `json:"gone"`

	stored []byte
}

// loadLedger returns an empty ledger in place of one that is missing, damaged or about another source.
func loadLedger(ctx context.Context, replica *store.Store, source string) (*ledger, error) {
	empty := &ledger{Source: source, Copied: map[ID]uint64{}, Gone: map[ID]time.Time{}}
	body, err := replica.Backend().Get(ctx, layout.ReplicaKey)
	if errors.Is(err, store.ErrNotFound) {
		return empty, nil
	} else if err != nil {
		return nil, err
	}
	defer body.Close()
	l := &ledger{}
	if l.stored, err = io.ReadAll(body); err != nil {
		return nil, err
	}
	if json.Unmarshal(l.stored, l) != nil || l.Source != source || l.Copied == nil || l.Gone == nil {
		return empty, nil
	}
	return l, nil
}

// save writes the ledger if it has changed.
func (l *ledger) save(ctx context.Context, replica *store.Store) error {
	data, err := json.Marshal(l)
	if err != nil || bytes.Equal(data, l.stored) {
		return err
	}
	return replica.Backend().Put(ctx, layout.ReplicaKey, data)
}

func (l *ledger) forget(id ID) {
	delete(l.Copied, id)
	delete(l.Gone, id)
}

// noteGone starts the clock for what the source no longer has. If more has vanished at once than is left, it takes the
// source for emptied, and forgets all that is gone, so that none of it ever expires.
func (l *ledger) noteGone(inSource, inReplica map[ID]bool, now time.Time) {
	vanished := 0
	for id := range l.Copied {
		switch _, known := l.Gone[id]; {
		case inSource[id]:
			delete(l.Gone, id)
		case !inReplica[id]:
			l.forget(id)
		case !known:
			l.Gone[id] = now.UTC()
			vanished++
		}
	}
	if vanished > len(inSource) {
		for id := range l.Gone {
			l.forget(id)
		}
	}
}
