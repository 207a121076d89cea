package store

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// CommandLine is the holder of what is exported by hand.
const CommandLine = "command-line"

// Hold says that an image was stored whole, and who wants it kept.
type Hold struct {
	Reference imageref.Ref  `json:"reference"`
	Digest    digest.Digest `json:"digest"`
	Holder    string        `json:"holder"`
	Time      time.Time     `json:"time"`
	Size      int64         `json:"size"`
	Platforms []string      `json:"platforms,omitempty"`
	// Public says that anyone could pull the image.
	Public bool `json:"public"`
	// Omitted are the children of the image's indexes that this hold does not keep.
	Omitted []digest.Digest `json:"omitted,omitempty"`
	// Attachments that share a tag are newest first.
	Attachments []manifest.Attachment `json:"attachments,omitempty"`
}

// Held returns one holder's hold on a reference and digest, or the zero Hold if it has no valid one.
func (s *Store) Held(ctx context.Context, ref imageref.Ref, d digest.Digest, holder string) (Hold, error) {
	hold, err := s.readHold(ctx, holdKey(Hold{Reference: ref, Digest: d, Holder: holder}))
	if Lacks(err) {
		return Hold{}, nil
	}
	return hold, err
}

// Holds lists every hold, by reference and then newest first. If some are damaged, it returns
// the others together with an error of the reason Damaged.
func (s *Store) Holds(ctx context.Context) ([]Hold, error) {
	holds, err := s.holdsWhere(ctx, holdsPrefix, anyKey)
	return holds, nameDamagedHolds(ctx, s.backend, repositoriesPrefix, err)
}

// HoldsBeside is Holds for the reference's repository alone.
func (s *Store) HoldsBeside(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	holds, err := s.holdsWhere(ctx, repositoryHoldsPrefix(ref), anyKey)
	return holds, nameDamagedHolds(ctx, s.backend, repositoriesPrefix+Repository(ref)+"/_manifests/", err)
}

// HoldsOn lists the readable holds on a reference. The first has the digest that the reference means:
// the one that its tag points to, or else the newest, for an export may have died between tag and hold.
func (s *Store) HoldsOn(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	holds, err := s.holdsWhere(ctx, referenceHoldsPrefix(ref), anyKey)
	if err != nil && !Lacks(err) {
		return nil, err
	} else if len(holds) < 2 || ref.Digest != "" {
		return holds, nil
	}
	current, err := s.Tagged(ctx, ref)
	if err != nil && !Lacks(err) {
		return nil, err
	}
	i := max(0, slices.IndexFunc(holds, func(hold Hold) bool { return hold.Digest == current }))
	return slices.Concat(holds[i:i+1], holds[:i], holds[i+1:]), nil
}

// holdsOfDigest lists the readable holds on a digest under any name of a repository, newest first.
func (s *Store) holdsOfDigest(ctx context.Context, ref imageref.Ref, d digest.Digest) ([]Hold, error) {
	holds, err := s.holdsWhere(ctx, repositoryHoldsPrefix(ref), func(key string) bool { return path.Base(path.Dir(key)) == digestName(d) })
	if err != nil && !Lacks(err) {
		return nil, err
	}
	slices.SortFunc(holds, newestFirst)
	return holds, nil
}

func (s *Store) holdsWhere(ctx context.Context, prefix string, wanted func(key string) bool) ([]Hold, error) {
	keys, err := s.keysWhere(ctx, prefix, func(key string) bool {
		_, _, isHold := parseHoldKey(key)
		return isHold && wanted(key)
	})
	if err != nil {
		return nil, err
	}
	holds, err := readEach(ctx, keys, s.readHold)
	slices.SortFunc(holds, func(a, b Hold) int {
		return cmp.Or(cmp.Compare(a.Reference.String(), b.Reference.String()), newestFirst(a, b))
	})
	return holds, err
}

func newestFirst(a, b Hold) int { return b.Time.Compare(a.Time) }

func (s *Store) readHold(ctx context.Context, key string) (Hold, error) {
	data, err := read(ctx, s.backend, key)
	if err != nil {
		return Hold{}, err
	}
	hold, valid := parseHold(data)
	if !valid || holdKey(hold) != key {
		return Hold{}, failure(Damaged, "%w", &damagedHold{key: key, location: s.backend.String()})
	}
	return hold, nil
}

// parseHold checks whatever becomes part of a key.
func parseHold(data []byte) (hold Hold, valid bool) {
	err := json.Unmarshal(data, &hold)
	return hold, err == nil && hold.Digest.Validate() == nil && hold.Reference.Path != "" &&
		!slices.ContainsFunc(hold.Attachments, func(a manifest.Attachment) bool { return !a.Valid() })
}
