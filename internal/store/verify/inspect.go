package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// inspection is the check of one hold. Unlike Store.Reach, it continues past damage, in order to report
// all of it.
type inspection struct {
	Result
	store *store.Store
	ref   imageref.Ref
	seen  map[digest.Digest]bool
	blobs []ocispec.Descriptor

	mutex sync.Mutex
	// brokenLinks maps each missing or wrong link to the digest that it should contain.
	brokenLinks map[string]digest.Digest
}

func (v *Verifier) inspect(ctx context.Context, hold store.Hold) *inspection {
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
	in.add(in.checkLink(ctx, layout.ManifestLink(in.ref, d), "manifest", d))
	body, err := objects.Read(ctx, in.store.Backend(), layout.Blob(d))
	if err != nil {
		in.add(damageIfMissing("manifest "+d.String(), err))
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
	blobs := distinct.By(in.blobs, func(blob ocispec.Descriptor) digest.Digest { return blob.Digest })
	contents := make([]finding, len(blobs))
	links := make([]finding, len(blobs))
	var group errgroup.Group // cancels nothing, because other holds share the findings
	group.SetLimit(objects.Concurrency)
	for i, blob := range blobs {
		group.Go(func() error {
			contents[i] = v.blob(ctx, blob)
			links[i].damage, links[i].err = in.checkLink(ctx, layout.BlobLink(in.ref, blob.Digest), "blob", blob.Digest)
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
	target, err := objects.Read(ctx, in.store.Backend(), key)
	if damage, err = damageIfMissing(what, err); damage == "" && err == nil && string(target) != d.String() {
		damage = what + " has wrong bytes"
	}
	if damage != "" {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		in.brokenLinks[key] = d
	}
	return damage, err
}

// checkTag accepts any digest in the tag's history, since a later export may have moved the tag.
func (in *inspection) checkTag(ctx context.Context, tag string, held digest.Digest) (damage string, err error) {
	tagged := layout.WithTag(in.ref, tag)
	target, err := objects.Read(ctx, in.store.Backend(), layout.TagLink(tagged))
	current := digest.Digest(target)
	if err != nil || current == held {
		return damageIfMissing("tag "+tag, err)
	}
	if current.Validate() == nil {
		if moved, err := objects.Equal(ctx, in.store.Backend(), layout.TagHistoryLink(tagged, current), target); err != nil || moved {
			return "", err
		}
	}
	return "tag " + tag + " has wrong bytes", nil
}

// damageIfMissing turns ErrNotFound into a description of damage, and passes any other error on.
func damageIfMissing(what string, err error) (string, error) {
	if errors.Is(err, store.ErrNotFound) {
		return what + " is missing", nil
	}
	return "", err
}

// Relink rewrites the missing or wrong links of a held image, and reports whether there were any. It needs
// no registry: a link contains only a digest, and the hold proves that the repository had it.
func Relink(ctx context.Context, w *store.Writer, ref imageref.Ref) (relinked bool, err error) {
	s := w.Store()
	holds, err := s.NewHoldIndex().Named(ctx, ref)
	if err != nil && !store.Lacks(err) {
		return false, err
	}
	verifier := New(s, Presence)
	for _, hold := range holds {
		for key, d := range verifier.inspect(ctx, hold).brokenLinks {
			if _, err := s.Backend().Size(ctx, layout.Blob(d)); errors.Is(err, store.ErrNotFound) {
				continue // the link would dangle
			} else if err != nil {
				return false, err
			}
			if err := s.Backend().Put(ctx, key, []byte(d)); err != nil {
				return false, err
			}
			relinked = true
		}
	}
	return relinked, nil
}
