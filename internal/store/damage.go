package store

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// A mark is two objects, because a writer may be unable to delete and a listing shows only names.
const (
	damagePrefix   = "imagevault/damage/"
	foundSuffix    = ".found"
	repairedSuffix = ".repaired"
	// marksLifetime is how long a process may miss the marks of another.
	marksLifetime = time.Minute
)

// marks are the blobs that were found with wrong bytes and have not been written since. All other
// damage shows to whoever looks for the object. One listing answers for every blob.
type marks struct {
	mutex    sync.Mutex
	listedAt time.Time
	// open has keys without their suffix, by the digestName of their blob.
	open map[string][]string
}

func (s *Store) marksOf(ctx context.Context, d digest.Digest) ([]string, error) {
	s.marks.mutex.Lock()
	defer s.marks.mutex.Unlock()
	if time.Since(s.marks.listedAt) > marksLifetime {
		open, err := listOpenMarks(ctx, s.backend)
		if err != nil {
			return nil, err
		}
		s.marks.open, s.marks.listedAt = open, time.Now()
	}
	return slices.Clone(s.marks.open[digestName(d)]), nil
}

func listOpenMarks(ctx context.Context, backend Backend) (map[string][]string, error) {
	keys := map[string]bool{}
	for key, err := range backend.List(ctx, damagePrefix) {
		if err != nil {
			return nil, err
		}
		if _, known := parseKey(key); known {
			keys[key] = true
		}
	}
	open := map[string][]string{}
	for key := range keys {
		if mark, found := strings.CutSuffix(key, foundSuffix); found && !keys[mark+repairedSuffix] {
			blob := path.Base(path.Dir(mark))
			open[blob] = append(open[blob], mark)
		}
	}
	return open, nil
}

// markDamaged makes a blob count as absent.
func (s *Store) markDamaged(ctx context.Context, d digest.Digest) error {
	if open, err := s.marksOf(ctx, d); err != nil || len(open) > 0 {
		return err
	}
	return s.putMark(ctx, damagePrefix+digestName(d)+"/"+rand.Text()+foundSuffix)
}

// markSound follows the writing or the hashing of a blob's true bytes.
func (s *Store) markSound(ctx context.Context, d digest.Digest) error {
	open, err := s.marksOf(ctx, d)
	for _, mark := range open {
		if err := s.putMark(ctx, mark+repairedSuffix); err != nil {
			return err
		}
	}
	return err
}

func (s *Store) putMark(ctx context.Context, key string) error {
	if err := s.backend.Put(ctx, key, []byte(time.Now().UTC().Format(time.RFC3339)+"\n")); err != nil {
		return err
	}
	s.marks.mutex.Lock()
	defer s.marks.mutex.Unlock()
	s.marks.listedAt = time.Time{}
	return nil
}

// Relink writes the lost links of a held image again, and reports whether there were any. It needs no
// source: a link holds only a digest, and the hold proves that the repository had it.
func (s *Store) Relink(ctx context.Context, ref imageref.Ref) (relinked bool, err error) {
	holds, err := s.HoldsBeside(ctx, ref)
	if err != nil && !Lacks(err) {
		return false, err
	}
	verifier := s.NewVerifier(Presence)
	for _, hold := range holds {
		if hold.Reference != ref && hold.Digest != ref.Digest {
			continue
		}
		for key, d := range verifier.inspect(ctx, hold).brokenLinks {
			if _, err := s.backend.Size(ctx, blobKey(d)); errors.Is(err, ErrNotFound) {
				continue // the link would dangle
			} else if err != nil {
				return false, err
			}
			if err := s.backend.Put(ctx, key, []byte(d)); err != nil {
				return false, err
			}
			relinked = true
		}
	}
	return relinked, nil
}
