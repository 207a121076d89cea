package store

import (
	"context"
	"errors"
	"time"

	"github.com/opencontainers/go-digest"
)

// writersPatience bounds how long a prune, and so every new export, waits for running exports.
const writersPatience = 30 * time.Minute

// Prune deletes what no hold reaches, and returns what that was. It waits for running writers, and
// new ones wait for it. It may be stopped at any point, and run again. If most of the store has lost its
// holds, or a snapshot would lose an image, it deletes nothing and returns the garbage's Refusal.
func (s *Store) Prune(ctx context.Context) (*Garbage, error) {
	return pruneUnless(ctx, s, (*Garbage).Refusal)
}

// ForcePrune is Prune however much of the store has lost its holds.
func ForcePrune(ctx context.Context, s *Store) (*Garbage, error) {
	return pruneUnless(ctx, s, func(*Garbage) error { return nil })
}

func pruneUnless(ctx context.Context, s *Store, refusal func(*Garbage) error) (*Garbage, error) {
	l, err := s.announce(ctx, pruneLeases)
	if err != nil {
		return nil, err
	}
	defer l.end(ctx)
	now, err := s.awaitTurn(ctx, l)
	if err != nil {
		return nil, err
	}
	garbage, err := s.findGarbage(ctx, now, nil)
	if err != nil {
		return nil, err
	}
	if err := refusal(garbage); err != nil {
		return nil, err
	}
	if err := s.sweep(ctx, l, garbage); err != nil {
		return nil, err
	}
	return garbage, garbage.UploadsError
}

// Garbage returns what Prune would delete if these holds were released first. It writes nothing and
// waits for nobody, so what a running export has written so far counts too.
func (s *Store) Garbage(ctx context.Context, released ...Hold) (*Garbage, error) {
	return s.findGarbage(ctx, time.Now(), released)
}

// awaitTurn returns the store's time once the announced prune is alone.
func (s *Store) awaitTurn(ctx context.Context, l *lease) (time.Time, error) {
	now, err := s.now(ctx)
	if err != nil {
		return now, err
	}
	if other, err := s.leased(ctx, pruneLeases, l.key, now); err != nil {
		return now, err
	} else if other {
		return now, failure(Busy, "another prune is at work in %s: try again when it has ended, or %s after it died", s.backend, leaseLife)
	}
	patient, cancel := context.WithTimeout(ctx, writersPatience)
	defer cancel()
	now, err = s.awaitNone(patient, writeLeases)
	if err != nil && ctx.Err() == nil && errors.Is(patient.Err(), context.DeadlineExceeded) {
		return now, failure(Busy, "an export to %s is still running after %s: try again when it has ended", s.backend, writersPatience)
	}
	return now, err
}

func (s *Store) sweep(ctx context.Context, l *lease, garbage *Garbage) error {
	marks, err := garbage.markGarbage(ctx, l)
	if err != nil {
		return err
	}
	for _, tag := range garbage.Moved {
		if err := s.putTags(context.WithValue(ctx, leaseKey{s}, l), tag, map[string]digest.Digest{tag.Tag: tag.Digest}); err != nil {
			return err
		}
	}
	for _, keys := range garbage.keys {
		err := inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
			return l.change(ctx, func(ctx context.Context) error { return s.backend.Delete(ctx, keys[i]) })
		})
		if err != nil {
			return err
		}
	}
	if err := garbage.clearMarks(ctx, l, marks); err != nil {
		return err
	}
	return inParallel(ctx, len(garbage.Uploads), func(ctx context.Context, i int) error { return l.change(ctx, garbage.Uploads[i].Discard) })
}
