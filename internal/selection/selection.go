// Package selection decides which stored images a name, a glob or a snapshot means, and which holds go
// when an image is released. It only reads the store.
package selection

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

// Selection is the stored images that some arguments name, without duplicates.
type Selection struct {
	// Refs are the references to pass to Store.Find. A glob also selects the earlier digests of a tag.
	Refs []imageref.Ref
	// Holds are the holds on the named images themselves.
	Holds []store.Hold
	// Parents are holds on other images that contain a named digest, as an index contains its platforms.
	Parents []store.Hold
	// Pins has the digest that each reference had in the selected snapshot.
	Pins map[imageref.Ref]digest.Digest
	// Misses has an error for each argument that is invalid or matches nothing.
	Misses []error
	// Refused has the Refs that must fail, with the reasons. CheckForLost sets it.
	Refused map[imageref.Ref]error
	// Damage names the holds that cannot be read, or the running images that a snapshot lacks. A command reports it,
	// but still works on the others.
	Damage error
}

// HeldReferences returns the references of Holds and Parents.
func (s Selection) HeldReferences() (refs []imageref.Ref) {
	for _, hold := range slices.Concat(s.Holds, s.Parents) {
		refs = append(refs, hold.Reference)
	}
	return Distinct(refs)
}

// Stored selects by references and globs. Without arguments it selects everything.
func Stored(ctx context.Context, s *store.Store, args []string) (Selection, error) {
	if len(args) == 0 {
		holds, err := s.Holds(ctx)
		if err != nil && !store.Lacks(err) {
			return Selection{}, err
		}
		return Selection{Refs: References(holds), Holds: holds, Damage: err}, nil
	}
	return newSelector(ctx, s).choose(ctx, args)
}

// selector builds a Selection, one argument at a time.
type selector struct {
	Selection
	index  *store.HoldIndex
	all    func() ([]store.Hold, error)
	damage []error
}

func newSelector(ctx context.Context, s *store.Store) selector {
	// Read all holds only if necessary: that is slow, and a reference that is found needs only its own.
	return selector{index: s.NewHoldIndex(), all: sync.OnceValues(func() ([]store.Hold, error) { return s.Holds(ctx) })}
}

// choose works on a copy of the selector, so several selections can share what it has read.
func (s selector) choose(ctx context.Context, args []string) (Selection, error) {
	for _, arg := range args {
		add := s.addReference
		if isGlob(arg) {
			add = s.addGlob
		}
		if err := add(ctx, arg); err != nil {
			return Selection{}, err
		}
	}
	s.Refs = Distinct(s.Refs)
	s.Holds = distinctHolds(s.Holds)
	s.Parents = distinctHolds(s.Parents)
	s.Damage = store.JoinDamage(s.damage...)
	return s.Selection, nil
}

func (s *selector) addGlob(_ context.Context, pattern string) error {
	glob, err := imageref.ParseGlob(pattern)
	if err != nil {
		s.Misses = append(s.Misses, err)
		return nil
	}
	all, err := s.setDamageAside(s.all())
	holds := slices.DeleteFunc(slices.Clone(all), func(hold store.Hold) bool { return !glob.Match(hold.Reference) })
	if len(holds) == 0 {
		s.Misses = append(s.Misses, fmt.Errorf("%s matches nothing in the store%s", pattern, suggest(pattern, all)))
	}
	s.Refs = append(s.Refs, References(holds)...)
	s.Holds = append(s.Holds, holds...)
	return err
}

func (s *selector) addReference(ctx context.Context, image string) error {
	ref, err := imageref.Parse(image)
	if err != nil {
		s.Misses = append(s.Misses, err)
		return nil
	}
	holds, err := s.setDamageAside(s.index.Named(ctx, ref))
	if err != nil {
		return err
	}
	var parents []store.Hold
	if len(holds) == 0 && ref.Digest != "" {
		if parents, err = s.setDamageAside(s.index.Parents(ctx, ref)); err != nil {
			return err
		}
	}
	if len(holds)+len(parents) == 0 {
		all, err := s.setDamageAside(s.all())
		s.Misses = append(s.Misses, fmt.Errorf("%s is %w%s", ref, store.ErrNotFound, suggest(ref.String(), all)))
		return err
	}
	s.Refs = append(s.Refs, ref)
	s.Holds = append(s.Holds, holds...)
	s.Parents = append(s.Parents, parents...)
	return nil
}

// setDamageAside moves an error about damaged holds into the selection, and passes any other error on.
func (s *selector) setDamageAside(holds []store.Hold, err error) ([]store.Hold, error) {
	if store.Lacks(err) {
		s.damage = append(s.damage, err)
		return holds, nil
	}
	return holds, err
}

func isGlob(arg string) bool { return strings.ContainsAny(arg, "*?") }

// References returns a reference for everything that the holds keep. If a tag has moved, each of its
// digests gets a reference too.
func References(holds []store.Hold) []imageref.Ref {
	var refs []imageref.Ref
	newest := map[imageref.Ref]digest.Digest{}
	for _, hold := range holds {
		refs = append(refs, hold.Reference)
		if first, ok := newest[hold.Reference]; !ok {
			newest[hold.Reference] = hold.Digest
		} else if first != hold.Digest {
			refs = append(refs, hold.Reference.At(first), hold.Reference.At(hold.Digest))
		}
	}
	return Distinct(refs)
}

// Disputes describes, for each tag whose holders last exported different digests, who has which. The holds
// of a reference must be newest first, as the store lists them.
func Disputes(holds []store.Hold) map[imageref.Ref]string {
	latest := map[imageref.Ref][]store.Hold{}
	for _, hold := range holds {
		if hold.Reference.Digest != "" {
			continue // it can mean nothing else, and every snapshot holds it
		}
		if !slices.ContainsFunc(latest[hold.Reference], func(newer store.Hold) bool { return newer.Holder == hold.Holder }) {
			latest[hold.Reference] = append(latest[hold.Reference], hold)
		}
	}
	disputes := map[imageref.Ref]string{}
	for ref, views := range latest {
		if slices.ContainsFunc(views, func(hold store.Hold) bool { return hold.Digest != views[0].Digest }) {
			var claims []string
			for _, hold := range views {
				claims = append(claims, fmt.Sprintf("%q has %s", hold.Holder, hold.Digest))
			}
			disputes[ref] = strings.Join(claims, ", ")
		}
	}
	return disputes
}

// Distinct returns refs without duplicates, in order.
func Distinct(refs []imageref.Ref) []imageref.Ref { return distinct.By(refs, imageref.Ref.String) }

func distinctHolds(holds []store.Hold) []store.Hold { return distinct.By(holds, store.Hold.Key) }
