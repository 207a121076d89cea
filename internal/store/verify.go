package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Verdict is what was found of an image.
type Verdict struct {
	// Damage names each thing that is missing or wrong.
	Damage []string
	// Err is the first failure of the store. What it hid is neither sound nor damaged.
	Err error
}

// Summary is all of the damage on one line.
func (v Verdict) Summary() string { return strings.Join(v.Damage, "; ") }

func (v *Verdict) add(damage string, err error) {
	if damage != "" && !slices.Contains(v.Damage, damage) {
		v.Damage = append(v.Damage, damage)
	}
	v.Err = cmp.Or(v.Err, err)
}

// inspection goes through one hold. Unlike Reach, it carries on past damage, to name all of it.
type inspection struct {
	Verdict
	store *Store
	ref   imageref.Ref
	seen  map[digest.Digest]bool
	blobs []ocispec.Descriptor

	mutex sync.Mutex
	// brokenLinks has what each key should hold.
	brokenLinks map[string]digest.Digest
}

// Verify checks the manifests, tags, blobs and links that holds reach, attachments included.
func (v *Verifier) Verify(ctx context.Context, holds ...Hold) (verdict Verdict) {
	for _, hold := range holds {
		found := v.inspect(ctx, hold)
		verdict.add("", found.Err)
		for _, damage := range found.Damage {
			verdict.add(damage, nil)
		}
	}
	return verdict
}

func (v *Verifier) inspect(ctx context.Context, hold Hold) *inspection {
	in := &inspection{store: v.store, ref: hold.Reference, seen: map[digest.Digest]bool{}, brokenLinks: map[string]digest.Digest{}}
	tags := map[string]digest.Digest{}
	if hold.Reference.Digest == "" {
		tags[hold.Reference.Tag] = hold.Digest
	}
	in.walk(ctx, hold.Digest, hold.Omitted)
	for _, attachment := range hold.Attachments {
		in.walk(ctx, attachment.Digest, nil)
		if attachment.Tag != "" {
			tags[attachment.Tag] = cmp.Or(tags[attachment.Tag], attachment.Digest)
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(tags)) {
		in.add(in.checkTag(ctx, tag, tags[tag]))
	}
	in.checkBlobs(ctx, v)
	return in
}

func (in *inspection) walk(ctx context.Context, d digest.Digest, omitted []digest.Digest) {
	if in.seen[d] {
		return
	}
	in.seen[d] = true
	in.add(in.checkLink(ctx, revisionKey(in.ref, d), "manifest", d))
	body, err := read(ctx, in.store.backend, blobKey(d))
	if err != nil {
		in.add(missing("manifest "+d.String(), err))
		return
	}
	m, err := manifest.Parse(d, body)
	if err != nil {
		in.add(fmt.Sprintf("manifest %s has wrong bytes", d), nil)
		return
	}
	in.blobs = append(in.blobs, m.Blobs...)
	for _, child := range m.Children {
		if !slices.Contains(omitted, child.Digest) {
			in.walk(ctx, child.Digest, omitted)
		}
	}
}

func (in *inspection) checkBlobs(ctx context.Context, v *Verifier) {
	blobs := distinct(in.blobs, func(blob ocispec.Descriptor) digest.Digest { return blob.Digest })
	links, contents := make([]finding, len(blobs)), make([]finding, len(blobs))
	var group errgroup.Group // with no context of its own, for other holds share the findings
	group.SetLimit(parallelCalls)
	for i, blob := range blobs {
		group.Go(func() error {
			contents[i] = v.blob(ctx, blob)
			links[i].damage, links[i].err = in.checkLink(ctx, layerKey(in.ref, blob.Digest), "blob", blob.Digest)
			return nil
		})
	}
	_ = group.Wait()
	for _, found := range slices.Concat(contents, links) {
		in.add(found.damage, found.err)
	}
}

func (in *inspection) checkLink(ctx context.Context, key, kind string, d digest.Digest) (damage string, err error) {
	what := fmt.Sprintf("the link to %s %s", kind, d)
	target, err := read(ctx, in.store.backend, key)
	if damage, err = missing(what, err); damage == "" && err == nil && string(target) != d.String() {
		damage = what + " has wrong bytes"
	}
	if damage != "" {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		in.brokenLinks[key] = d
	}
	return damage, err
}

// checkTag accepts any digest that the tag has had, for a later export may have moved it.
func (in *inspection) checkTag(ctx context.Context, tag string, held digest.Digest) (damage string, err error) {
	tagged := withTag(in.ref, tag)
	target, err := read(ctx, in.store.backend, tagKey(tagged))
	current := digest.Digest(target)
	if err != nil || current == held {
		return missing("tag "+tag, err)
	}
	if current.Validate() == nil {
		if moved, err := in.store.contains(ctx, tagHistoryKey(tagged, current), target); err != nil || moved {
			return "", err
		}
	}
	return "tag " + tag + " has wrong bytes", nil
}

// missing tells the absence of something from a failure of the store.
func missing(what string, err error) (string, error) {
	if errors.Is(err, ErrNotFound) {
		return what + " is missing", nil
	}
	return "", err
}
