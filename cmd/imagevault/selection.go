package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
)

// selection is the stored images that a command's arguments name, each thing once.
type selection struct {
	// refs are to be given to Store.Find. A glob brings the earlier digests of a tag too.
	refs []imageref.Ref
	// holds are on the named images themselves.
	holds []store.Hold
	// parents are holds on other images that keep a named digest, as an index keeps its platforms.
	parents []store.Hold
	// pins are what references meant in a snapshot.
	pins map[imageref.Ref]digest.Digest
	// misses are the arguments that are invalid or name nothing.
	misses []error
	// refused are the refs that must fail, with the reasons.
	refused map[imageref.Ref]error
	// damage names holds that cannot be read. It must not keep a command from the others.
	damage error
}

// selectStored takes references and globs. No arguments mean everything.
func selectStored(ctx context.Context, s *store.Store, args []string) (selection, error) {
	if len(args) == 0 {
		holds, err := s.Holds(ctx)
		if err != nil && !store.Lacks(err) {
			return selection{}, err
		}
		return selection{refs: transfer.References(holds), holds: holds, damage: err}, nil
	}
	// A large store is slow to list, and a reference that is there needs only its repository.
	chooser := selector{store: s, all: sync.OnceValues(func() ([]store.Hold, error) { return s.Holds(ctx) })}
	for _, arg := range args {
		add := chooser.addReference
		if isGlob(arg) {
			add = chooser.addGlob
		}
		if err := add(ctx, arg); err != nil {
			return selection{}, err
		}
	}
	chosen := chooser.selection
	chosen.refs = firstOfEach(chosen.refs, imageref.Ref.String)
	chosen.holds, chosen.parents = firstOfEach(chosen.holds, holdName), firstOfEach(chosen.parents, holdName)
	return chosen, nil
}

// batch shows the misses, and counts them as failures.
func (s selection) batch(cmd *cobra.Command) *batch {
	images := newBatch(cmd)
	images.refs, images.refused = s.refs, s.refused
	for _, miss := range s.misses {
		images.reject(miss)
	}
	return images
}

type selector struct {
	selection
	store *store.Store
	all   func() ([]store.Hold, error)
}

func (s *selector) addGlob(_ context.Context, pattern string) error {
	glob, err := imageref.ParseGlob(pattern)
	if err != nil {
		s.misses = append(s.misses, err)
		return nil
	}
	all, err := s.readable(s.all())
	holds := slices.DeleteFunc(slices.Clone(all), func(hold store.Hold) bool { return !glob.Match(hold.Reference) })
	if len(holds) == 0 {
		s.misses = append(s.misses, fmt.Errorf("%s matches nothing in the store%s", pattern, suggest(pattern, all)))
	}
	s.refs, s.holds = append(s.refs, transfer.References(holds)...), append(s.holds, holds...)
	return err
}

func (s *selector) addReference(ctx context.Context, image string) error {
	ref, err := imageref.Parse(image)
	if err != nil {
		s.misses = append(s.misses, err)
		return nil
	}
	beside, err := s.readable(s.store.HoldsBeside(ctx, ref))
	if err != nil {
		return err
	}
	holds := slices.DeleteFunc(slices.Clone(beside), func(hold store.Hold) bool { return hold.Reference != ref && hold.Digest != ref.Digest })
	var parents []store.Hold
	if len(holds) == 0 && ref.Digest != "" {
		if parents, err = s.keeping(ctx, beside, ref); err != nil {
			return err
		}
	}
	if len(holds)+len(parents) == 0 {
		all, err := s.readable(s.all())
		s.misses = append(s.misses, fmt.Errorf("%s is %w%s", ref, store.ErrNotFound, suggest(ref.String(), all)))
		return err
	}
	s.refs, s.holds, s.parents = append(s.refs, ref), append(s.holds, holds...), append(s.parents, parents...)
	return nil
}

func (s *selector) keeping(ctx context.Context, holds []store.Hold, ref imageref.Ref) (parents []store.Hold, err error) {
	for _, hold := range holds {
		contents, err := s.store.Reach(ctx, hold)
		if err != nil && !store.Lacks(err) {
			return nil, err
		}
		if slices.ContainsFunc(contents.Manifests, func(m *manifest.Manifest) bool { return m.Digest == ref.Digest }) {
			parents = append(parents, hold)
		}
	}
	return parents, nil
}

// readable sets damage aside, and passes on any other error.
func (s *selector) readable(holds []store.Hold, err error) ([]store.Hold, error) {
	if store.Lacks(err) {
		s.damage, err = err, nil
	}
	return holds, err
}

func holdName(hold store.Hold) string {
	return fmt.Sprintln(hold.Reference, hold.Digest, hold.Holder)
}

func firstOfEach[T any](items []T, key func(T) string) (kept []T) {
	seen := map[string]bool{}
	for _, item := range items {
		if k := key(item); !seen[k] {
			seen[k], kept = true, append(kept, item)
		}
	}
	return kept
}
