package store

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
)

// damageCacheTTL is how long a process may overlook the marks that another has written.
const damageCacheTTL = time.Minute

// DamageMarks records which blobs were found with wrong bytes and have not been rewritten since. No other
// damage needs a mark, because whoever looks for the object notices it. One cached listing answers for
// all blobs.
type DamageMarks struct {
	backend backend.Backend

	mutex    sync.Mutex
	listedAt time.Time
	// byBlob has the keys of the unrepaired marks, without their suffix.
	byBlob map[digest.Digest][]string
}

// MarkDamaged makes a blob count as absent, so that the next export writes it again.
func (m *DamageMarks) MarkDamaged(ctx context.Context, d digest.Digest) error {
	if marks, err := m.unrepaired(ctx, d); err != nil || len(marks) > 0 {
		return err
	}
	return m.put(ctx, layout.DamageMarksPrefix(d)+rand.Text()+layout.FoundSuffix)
}

// MarkRepaired cancels a blob's marks, if it has any. Call it after writing or hashing the right bytes.
func (m *DamageMarks) MarkRepaired(ctx context.Context, d digest.Digest) error {
	marks, err := m.unrepaired(ctx, d)
	if err != nil {
		return err
	}
	for _, mark := range marks {
		if err := m.put(ctx, mark+layout.RepairedSuffix); err != nil {
			return err
		}
	}
	return nil
}

func (m *DamageMarks) put(ctx context.Context, key string) error {
	if err := m.backend.Put(ctx, key, []byte(time.Now().UTC().Format(time.RFC3339)+"\n")); err != nil {
		return err
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.listedAt = time.Time{} // invalidates the cache
	return nil
}

func (m *DamageMarks) unrepaired(ctx context.Context, d digest.Digest) ([]string, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if time.Since(m.listedAt) > damageCacheTTL {
		byBlob, err := m.list(ctx)
		if err != nil {
			return nil, err
		}
		m.byBlob = byBlob
		m.listedAt = time.Now()
	}
	return slices.Clone(m.byBlob[d]), nil
}

func (m *DamageMarks) list(ctx context.Context) (map[digest.Digest][]string, error) {
	blobOf := map[string]digest.Digest{}
	for key, err := range m.backend.List(ctx, layout.DamagePrefix) {
		if err != nil {
			return nil, err
		}
		if parsed, known := layout.Parse(key); known {
			blobOf[key] = parsed.Digest
		}
	}
	byBlob := map[digest.Digest][]string{}
	for key, d := range blobOf {
		if mark, found := strings.CutSuffix(key, layout.FoundSuffix); found && blobOf[mark+layout.RepairedSuffix] == "" {
			byBlob[d] = append(byBlob[d], mark)
		}
	}
	return byBlob, nil
}
