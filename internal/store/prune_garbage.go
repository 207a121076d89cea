package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// uploadLife is how long an upload with no known key must lie untouched, as no lease may cover it.
const uploadLife = time.Hour

// Garbage is what no hold reaches.
type Garbage struct {
	// Manifests and Tags leave their repositories. They are written as references, with stored names.
	Manifests, Tags []string
	// Moved are the tags that fall back to their newest held digest, each with that digest.
	Moved []imageref.Ref
	// Blobs counts layers, configs and manifests.
	Blobs   int
	Uploads []Unfinished
	// UploadsError says why Uploads may be incomplete, which does not hinder the rest.
	UploadsError error
	// Bytes is the size of the blobs and uploads.
	Bytes int64
	// Lost are the images among all this that nobody is known to have released.
	Lost []LostImage
	// Listed are the images that go, wholly or in part, although a snapshot lists them and did not release them.
	Listed []LostSnapshotHold

	keys  [kinds][]string
	audit *holdAudit
	// lostBytes is the size of the blobs that only lost images need, and heldBytes of those that stay.
	lostBytes, heldBytes int64
	// wasHeld reports whether a release mark is about something that the prune keeps.
	wasHeld func(mark string) bool
}

// survey sorts a store's keys into garbage and the rest.
type survey struct {
	Garbage
	*reached
	now time.Time
	// lostBlobs are all that the lost images need.
	lostBlobs map[digest.Digest]bool
	// heldTags are the tags that exist and stay.
	heldTags []imageref.Ref
	// repaired and found are marks of damage. Of the latter, only those whose blob stays.
	repaired map[string]bool
	found    []string
}

func (s *Store) findGarbage(ctx context.Context, now time.Time, released []Hold) (*Garbage, error) {
	reached, err := s.mark(ctx, released)
	if err != nil {
		return nil, err
	}
	v := &survey{reached: reached, now: now, repaired: map[string]bool{}}
	if v.audit, err = auditHolds(ctx, s.backend); err != nil {
		return nil, err
	}
	if v.lostBlobs, err = v.audit.blobsOfLost(ctx); err != nil {
		return nil, err
	}
	v.Lost = v.audit.lost
	v.wasHeld = reached.has
	// Repositories come first, because a stranger's links keep blobs.
	for _, prefix := range []string{repositoriesPrefix, blobsPrefix, originsPrefix, damagePrefix, leasesPrefix} {
		for object, err := range s.backend.Scan(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			v.judge(object)
		}
	}
	for _, key := range v.found {
		if v.repaired[strings.TrimSuffix(key, foundSuffix)+repairedSuffix] {
			v.keys[foundKind] = append(v.keys[foundKind], key)
		}
	}
	v.keys[repairedKind] = slices.Collect(maps.Keys(v.repaired))
	v.UploadsError = v.addUploads(ctx, s.backend)
	if v.Moved, err = s.strayTags(ctx, v.heldTags, reached); err != nil {
		return nil, err
	}
	if err := v.findListed(ctx, s); err != nil {
		return nil, err
	}
	return new(v.Garbage), nil
}

func (v *survey) judge(object Object) {
	key, known := parseKey(object.Key)
	if !known {
		return
	}
	if v.keeps(key, object) {
		if key.kind == blobKind {
			v.heldBytes += object.Size
		}
		return
	}
	v.keys[key.kind] = append(v.keys[key.kind], object.Key)
	switch key.kind {
	case tagKind:
		v.Tags = append(v.Tags, key.repository+":"+key.tag)
	case revisionKind:
		v.Manifests = append(v.Manifests, key.repository+"@"+key.digest.String())
	case blobKind:
		v.Blobs, v.Bytes = v.Blobs+1, v.Bytes+object.Size
		if v.lostBlobs[key.digest] {
			v.lostBytes += object.Size
		}
	}
}

// keeps also notes what can be decided only after the listings.
func (v *survey) keeps(key parsedKey, object Object) bool {
	switch {
	case key.foreign():
		if key.digest != "" {
			v.add(blobKey(key.digest))
		}
		return true
	case key.kind == tagKind:
		newest, held := v.tags[object.Key]
		if held {
			v.heldTags = append(v.heldTags, newest.ref)
		}
		return held
	case key.kind == originKind:
		return v.hasBlob(key.digest)
	case key.kind == foundKind:
		if v.hasBlob(key.digest) {
			v.found = append(v.found, object.Key)
		}
		return v.hasBlob(key.digest)
	case key.kind == repairedKind:
		v.repaired[object.Key] = true
		return true
	case key.kind == leaseKind:
		return inForce(object, v.now)
	}
	return v.has(object.Key)
}

func (v *survey) addUploads(ctx context.Context, backend Backend) error {
	for upload, err := range backend.Unfinished(ctx) {
		if err != nil {
			return err
		}
		// Blobs are written under a lease, so with no writer left their uploads are abandoned.
		key, known := parseKey(upload.Key)
		if known && key.kind == blobKind || upload.Key == "" && v.now.Sub(upload.Modified) > uploadLife {
			v.Uploads, v.Bytes = append(v.Uploads, upload), v.Bytes+upload.Size
		}
	}
	return nil
}

// strayTags returns those of the tags that point to a digest which no hold keeps under that tag.
func (s *Store) strayTags(ctx context.Context, tags []imageref.Ref, reached *reached) ([]imageref.Ref, error) {
	err := inParallel(ctx, len(tags), func(ctx context.Context, i int) error {
		link, err := read(ctx, s.backend, tagKey(tags[i]))
		if errors.Is(err, ErrNotFound) {
			return nil
		}
		if d := digest.Digest(link); d.Validate() == nil && reached.has(tagHistoryKey(tags[i], d)) {
			tags[i] = imageref.Ref{}
		}
		return err
	})
	return slices.DeleteFunc(tags, func(tag imageref.Ref) bool { return tag.Tag == "" }), err
}
