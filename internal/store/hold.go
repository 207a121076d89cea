package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
	"github.com/imagevault/imagevault/internal/store/internal/scan"
)

// CommandLine is the holder of images that are exported with the command line.
const CommandLine = "command-line"

// Hold records that an image was stored completely, and who wants it kept. A prune deletes whatever no
// hold reaches.
type Hold struct {
	Reference imageref.Ref  `json:"reference"`
	Digest    digest.Digest `json:"digest"`
	Holder    string        `json:"holder"`
	Time      time.Time     `json:"time"`
	Size      int64         `json:"size"`
	Platforms []string      `json:"platforms,omitempty"`
	// Public is true if the image could be pulled without credentials.
	Public bool `json:"public"`
	// Omitted are the children of the image's indexes that this hold does not keep.
	Omitted []digest.Digest `json:"omitted,omitempty"`
	// Incomplete is true if some of those were wanted, but their source lacked them.
	Incomplete bool `json:"incomplete,omitempty"`
	// Attachments that share a tag are newest first.
	Attachments []manifest.Attachment `json:"attachments,omitempty"`
}

// Key returns the key under which the hold is stored.
func (h Hold) Key() string { return layout.Hold(h.Reference, h.Digest, h.Holder) }

// ID identifies the held image, whoever the holder is.
func (h Hold) ID() layout.ImageID { return layout.ID(h.Reference, h.Digest) }

// Scope is equal for holds that keep the same things under the same reference, as those of successive
// snapshots do. Reading or checking one of them is enough.
func (h Hold) Scope() string { return fmt.Sprintln(h.Reference, h.Digest, h.Omitted, h.Attachments) }

// Held returns one holder's hold on a reference and digest. If that is missing or damaged, it returns
// the zero Hold and no error.
func (s *Store) Held(ctx context.Context, ref imageref.Ref, d digest.Digest, holder string) (Hold, error) {
	hold, err := readHold(ctx, s.backend, layout.Hold(ref, d, holder))
	if Lacks(err) {
		return Hold{}, nil
	}
	return hold, err
}

// HoldAt reads the hold with the given key, for a caller that has listed the holds itself.
func (s *Store) HoldAt(ctx context.Context, key string) (Hold, error) {
	return readHold(ctx, s.backend, key)
}

// Holds returns every hold, sorted by reference and then newest first. If some are damaged, it returns
// the others together with an error of the reason Damaged.
func (s *Store) Holds(ctx context.Context) ([]Hold, error) {
	holds, err := readHolds(ctx, s.backend, layout.HoldsPrefix)
	return holds, identifyDamagedHolds(ctx, s.backend, layout.RepositoriesPrefix, err)
}

// HoldsBeside is like Holds, but only for ref's repository.
func (s *Store) HoldsBeside(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	holds, err := readHolds(ctx, s.backend, repositoryHoldsPrefix(ref))
	return holds, identifyDamagedHolds(ctx, s.backend, layout.ManifestsPrefix(ref), err)
}

// HoldsOn returns the readable holds on ref. The first has the digest that ref resolves to. That is the
// one that the tag points to or, if an export died between writing the tag and the hold, the newest.
func (s *Store) HoldsOn(ctx context.Context, ref imageref.Ref) ([]Hold, error) {
	holds, err := readHolds(ctx, s.backend, layout.ReferenceHoldsPrefix(ref))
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

func repositoryHoldsPrefix(ref imageref.Ref) string {
	return layout.RepositoryHoldsPrefix(layout.Hash(ref.Repository()))
}

// HasHolds reports whether a holder has a readable hold.
func (s *Store) HasHolds(ctx context.Context, holder string) (bool, error) {
	hold, err := firstHold(ctx, s.backend, layout.HoldsPrefix, layout.HeldBy(holder))
	return hold.Digest != "", err
}

// firstHold returns the first readable hold below prefix whose key matches, or the zero Hold.
func firstHold(ctx context.Context, b backend.Backend, prefix string, match func(key string) bool) (Hold, error) {
	for key, err := range b.List(ctx, prefix) {
		if err != nil {
			return Hold{}, err
		}
		if !match(key) || !isHold(key) {
			continue
		}
		if hold, err := readHold(ctx, b, key); !Lacks(err) {
			return hold, err
		}
	}
	return Hold{}, nil
}

func isHold(key string) bool {
	_, _, ok := layout.ParseHold(key)
	return ok
}

// readHolds reads and sorts the holds below prefix.
func readHolds(ctx context.Context, b backend.Backend, prefix string) ([]Hold, error) {
	keys, err := objects.Keys(ctx, b, prefix, isHold)
	if err != nil {
		return nil, err
	}
	return readHoldsAt(ctx, b, keys)
}

func readHoldsAt(ctx context.Context, b backend.Backend, keys []string) ([]Hold, error) {
	holds, err := ReadRecords(ctx, keys, func(ctx context.Context, key string) (Hold, error) { return readHold(ctx, b, key) })
	slices.SortFunc(holds, byReference)
	return holds, err
}

func byReference(a, b Hold) int {
	return cmp.Or(cmp.Compare(a.Reference.String(), b.Reference.String()), newestFirst(a, b))
}

func newestFirst(a, b Hold) int { return b.Time.Compare(a.Time) }

func readHold(ctx context.Context, b backend.Backend, key string) (Hold, error) {
	data, err := objects.Read(ctx, b, key)
	if err != nil {
		return Hold{}, err
	}
	hold, valid := parseHold(data)
	if !valid || hold.Key() != key {
		return Hold{}, backend.Errorf(Damaged, "%w", &DamagedHoldError{Key: key, location: b.String()})
	}
	return hold, nil
}

// parseHold decodes a hold, and validates every field that becomes part of a key.
func parseHold(data []byte) (hold Hold, valid bool) {
	err := json.Unmarshal(data, &hold)
	return hold, err == nil && hold.Digest.Validate() == nil && hold.Reference.Path != "" &&
		!slices.ContainsFunc(hold.Attachments, func(a manifest.Attachment) bool { return !a.Valid() })
}

// DamagedHoldError is the error for a hold whose content is invalid.
type DamagedHoldError struct {
	Key string
	// Hold has the reference, digest and holder, as far as the key and the store's links reveal them. It
	// is zero if the repository could not be identified.
	Hold Hold

	location string
}

func (d *DamagedHoldError) Error() string {
	if d.Hold.Digest == "" {
		return fmt.Sprintf("%s/%s is not a valid hold: export its image by the digest in that key, and only then delete it", d.location, d.Key)
	}
	image := d.Hold.Reference.String()
	if d.Hold.Reference.Digest == "" {
		image += " " + d.Hold.Digest.String()
	}
	if d.Hold.Holder != "" {
		image += fmt.Sprintf(", held by %q", d.Hold.Holder)
	}
	return fmt.Sprintf("%s: %s/%s is not a valid hold: run imagevault recover to write it again", image, d.location, d.Key)
}

// DamagedHolds extracts the damaged holds from an error of Store.Holds, or of a method that is like it.
func DamagedHolds(err error) (holds []*DamagedHoldError) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			if hold, ok := errors.AsType[*DamagedHoldError](err); ok {
				holds = append(holds, hold)
			}
		}
	}
	return holds
}

// JoinDamage merges errors about damaged holds into one that names each hold once.
func JoinDamage(errs ...error) error {
	var all []*DamagedHoldError
	for _, err := range errs {
		all = append(all, DamagedHolds(err)...)
	}
	var joined []error
	for _, damaged := range distinct.By(all, func(d *DamagedHoldError) string { return d.Key }) {
		joined = append(joined, backend.Errorf(Damaged, "%w", damaged))
	}
	return errors.Join(joined...)
}

// identifyDamagedHolds works out which image each damaged hold in an error is for. A hold's key has only
// hashes, so it compares them with the hashes of the repositories and tags below prefix.
func identifyDamagedHolds(ctx context.Context, b backend.Backend, prefix string, damage error) error {
	holds := DamagedHolds(damage)
	if len(holds) == 0 {
		return damage
	}
	repositories, err := scan.Repositories(ctx, b, prefix)
	if err != nil {
		return err
	}
	var identified []error
	for _, damaged := range holds {
		id, holder, _ := layout.ParseHold(damaged.Key)
		if repository := repositories[id.RepositoryHash]; repository != nil && repository.Named() {
			damaged.Hold = Hold{Reference: referenceOf(repository, id), Digest: id.Digest, Holder: holder}
		}
		identified = append(identified, backend.Errorf(Damaged, "%w", damaged))
	}
	return errors.Join(identified...)
}

// referenceOf returns the reference in a repository that has id's hash. It falls back to the digest
// alone, since the tag in TAG@DIGEST need not have a link.
func referenceOf(repository *scan.Repository, id layout.ImageID) imageref.Ref {
	for _, link := range repository.History {
		tagged := layout.WithTag(repository.Ref, link.Tag)
		pinned := tagged
		pinned.Digest = id.Digest
		for _, ref := range []imageref.Ref{tagged, pinned} {
			if layout.Hash(ref.String()) == id.ReferenceHash {
				return ref
			}
		}
	}
	return repository.Ref.At(id.Digest)
}
